//! A function of a message and of its key's state.

use concrt_scheduler::BoxError;

use super::map;
use super::table::{Keyed, Table};
use crate::exec::Operator;

/// The operator of one lane. All lanes share the table and the function.
pub(crate) fn map_by_key<K: Eq, S, I, O, F: Fn(&mut Option<S>, I) -> Result<O, BoxError>>(
    shared: std::sync::Arc<(Table<K, S>, F)>,
) -> impl Operator<In = Keyed<K, I>, Out = O> {
    map(move |Keyed { hash, key, value, charge: _until_done }| {
        let (states, function) = &*shared;
        states.update(hash, key, |state| function(state, value)).map(Some)
    })
}
