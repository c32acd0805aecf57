//! Divides each client's requests into visits.

use concrt::BoxError;

use super::Request;

/// A visit ends after so many quiet seconds.
const QUIET: u64 = 30 * 60;

/// What is kept of a client.
pub struct Visitor {
    visits: u32,
    latest: i64,
}

/// Servers log a request when it ends, so times may step back a little. A long step back, as from one
/// file to an older one, begins a visit too.
pub fn assign_visit(
    visitor: &mut Option<Visitor>,
    mut request: Request,
) -> Result<Request, BoxError> {
    let Visitor { visits, latest } = visitor.get_or_insert(Visitor { visits: 0, latest: 0 });
    request.begins_visit = *visits == 0 || request.time.abs_diff(*latest) >= QUIET;
    if request.begins_visit || request.time > *latest {
        *latest = request.time;
    }
    *visits += u32::from(request.begins_visit);
    request.visit = *visits;
    Ok(request)
}
