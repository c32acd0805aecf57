//! The lines of a reader, and the stages that borrow them.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use concrt_scheduler::{BoxError, Result};

use super::chain::Pipeline;
use super::hooks::{Hooks, RunHook};
use super::options::StageProperties;
use super::stage::{StageDefinition, default_name};
use crate::block::positive;
use crate::ops::{
    LONGEST_LINE, Lender, Line, LineLimit, LinePosition, LineSource, LineTracker, Piece,
    PieceReader, Pieces, View, flat_map, map,
};
use crate::stage::Operators;

const DEFAULT_LIMIT: LineLimit = LineLimit { bytes: 16 << 20, truncates: false };

/// The lines of a reader, as [`Pipeline::lines`] and [`Pipeline::byte_lines`] return them.
///
/// The function of the first stage borrows each line, as a `&str` or a `&[u8]`. Its results form an
/// ordinary [`Pipeline`], and an option such as [`name`](Pipeline::name) can follow.
///
/// - A line ends with LF or CRLF, which is not a part of it. The last line needs no ending. A UTF-8
///   byte-order mark before the first line is dropped.
/// - A line is passed on as soon as it has been read, even from a slow pipe.
/// - An error from the function, a line that is not UTF-8 where text is wanted, and a line that is
///   [too long](Self::max_line) are errors of the first stage, which name the line's number. With
///   [`skip_errors`](Pipeline::skip_errors) the stage goes on with the next line.
/// - The lines in flight take at most 4 MiB, or two lines for each call if that is more.
/// - An error of the reader always fails the run.
/// - A read cannot be interrupted, and the reader may borrow. So a run that fails or ends early
///   while a pipe is quiet returns only after that read has. A pipeline that is
///   [started](Pipeline::start) borrows nothing, and its receiver gets the failure at once.
#[must_use = "lines are not read until a pipeline is run"]
pub struct Lines<'env, L: ?Sized = str> {
    reader: Box<dyn Read + Send + 'env>,
    /// The name of the source.
    name: String,
    is_text: bool,
    view: View<L>,
    limit: LineLimit,
    is_adaptive: bool,
    has_header: bool,
    tracker: Option<(LinePosition, Box<dyn LineTracker + 'env>)>,
    hooks: Hooks,
}

impl<'env> Pipeline<'env, ()> {
    /// Begins a pipeline with the lines of `reader`, which must be UTF-8. The reader needs no
    /// buffer, since it is read in large pieces, and no line is allocated. [`Lines`] has the rules.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let file = "1\r\n2\nthree".as_bytes();
    /// let mut sum = 0;
    /// let numbers = Pipeline::lines(file).try_par_map(2, |line| Ok(line.parse::<u8>()?));
    /// let error = numbers.name("parse").for_each(|number| sum += number).unwrap_err();
    /// assert_eq!(sum, 3);
    /// assert_eq!(error.to_string(), r#""parse" failed: line 3: invalid digit found in string"#);
    /// ```
    #[track_caller]
    pub fn lines(reader: impl Read + Send + 'env) -> Lines<'env> {
        Lines::new(Box::new(reader), true, Piece::text_line)
    }

    /// Like [`lines`](Self::lines), for lines that need not be UTF-8.
    ///
    /// ```
    /// let file = &b"caf\xe9\ntea\n"[..];
    /// let lengths = concrt_blocks::Pipeline::byte_lines(file).par_map(2, <[u8]>::len);
    /// assert_eq!(lengths.collect::<Vec<_>>()?, [4, 3]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[track_caller]
    pub fn byte_lines(reader: impl Read + Send + 'env) -> Lines<'env, [u8]> {
        Lines::new(Box::new(reader), false, Piece::byte_line)
    }
}

impl<'env, L: ?Sized + 'static> Lines<'env, L> {
    #[track_caller]
    fn new(reader: Box<dyn Read + Send + 'env>, is_text: bool, view: View<L>) -> Self {
        let name = default_name("lines");
        Self {
            reader,
            name,
            is_text,
            view,
            limit: DEFAULT_LIMIT,
            is_adaptive: false,
            has_header: false,
            tracker: None,
            hooks: Vec::new(),
        }
    }

    /// Sets how many bytes a line may have, without its ending. The default is 16 MiB, and the most
    /// is 1 GiB. A longer line is an error as soon as the limit is passed, and the rest of it is
    /// never held.
    ///
    /// ```
    /// let endless = std::io::repeat(b'a');
    /// let lengths = concrt_blocks::Pipeline::lines(endless).max_line(80).par_map(2, str::len);
    /// let error = lengths.for_each(drop).unwrap_err();
    /// assert!(error.to_string().ends_with("line 1: it is longer than the limit of 80 bytes"));
    /// ```
    ///
    /// # Panics
    /// If `bytes` is 0.
    #[track_caller]
    pub fn max_line(self, bytes: usize) -> Self {
        let bytes = positive("bytes", bytes).min(LONGEST_LINE);
        Self { limit: LineLimit { bytes, truncates: false }, ..self }
    }

    /// Leaves out the first line, such as the header of a table. It still counts as line 1.
    ///
    /// ```
    /// let rows = concrt_blocks::Pipeline::lines("age\n36\n41\n".as_bytes()).skip_header();
    /// let ages: Vec<u8> = rows.try_par_map(2, |row| Ok(row.parse()?)).collect()?;
    /// assert_eq!(ages, [36, 41]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn skip_header(self) -> Self {
        Self { has_header: true, ..self }
    }

    /// Lets a short run stay on the calling thread, as [`Pipeline::adaptive`] does.
    pub fn adaptive(self) -> Self {
        Self { is_adaptive: true, ..self }
    }

    /// Tells `tracker` how far the lines have been passed on, so that a later run can go on from
    /// there. The reader must be at `start`, from which the lines' numbers go on.
    ///
    /// ```
    /// use concrt_blocks::{LinePosition, LineTracker, Pipeline};
    ///
    /// struct Bookmark<'a>(&'a mut LinePosition);
    ///
    /// impl LineTracker for Bookmark<'_> {
    ///     fn end(&mut self, position: LinePosition, _: bool) {
    ///         *self.0 = position;
    ///     }
    /// }
    ///
    /// let (log, mut place) = (b"one\ntwo\n", LinePosition::default());
    /// for expected in ["one", "two"] {
    ///     let rest = &log[place.bytes as usize..];
    ///     let lines = Pipeline::lines(rest).track(place, Bookmark(&mut place));
    ///     assert_eq!(lines.par_map(1, str::to_owned).take(1).collect::<Vec<_>>()?, [expected]);
    /// }
    /// assert_eq!(place, LinePosition { lines: 2, bytes: 8 });
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn track(self, start: LinePosition, tracker: impl LineTracker + 'env) -> Self {
        Self { tracker: Some((start, Box::new(tracker))), ..self }
    }

    /// Adds `hook` to the source, as [`Pipeline::hook`] does.
    pub fn hook(mut self, hook: Arc<dyn RunHook>) -> Self {
        self.hooks.push(hook);
        self
    }

    /// Calls `f` on up to `width` lines at a time, as [`Pipeline::par_map`] does.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(&L) -> U + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        self.try_par_map(width, move |line| Ok(f(line)))
    }

    /// Like [`par_map`](Self::par_map), but an error from `f` fails the pipeline, and names the
    /// line's number.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn try_par_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(&L) -> Result<U, BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        let (lines, lender) = self.into_source(width);
        lines.add_parallel("par_map", StageProperties::MAP, width, f, move |f| {
            let mut lender = lender();
            map(move |line| lender.lend(line, &*f).map(Some))
        })
    }

    /// Like [`par_map`](Self::par_map), and passes on the results that are `Some`.
    ///
    /// ```
    /// let log = "ok\nerror: no disk\nok\n".as_bytes();
    /// let errors = concrt_blocks::Pipeline::lines(log)
    ///     .par_filter_map(2, |line| line.strip_prefix("error: ").map(String::from));
    /// assert_eq!(errors.collect::<Vec<_>>()?, ["no disk"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_filter_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(&L) -> Option<U> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        let (lines, lender) = self.into_source(width);
        lines.add_parallel("par_filter_map", StageProperties::FILTER_MAP, width, f, move |f| {
            let mut lender = lender();
            map(move |line| lender.lend(line, |line| Ok(f(line))))
        })
    }

    /// Like [`par_map`](Self::par_map), and passes on the items of each result. A result cannot
    /// borrow from its line, so collect an iterator that would.
    ///
    /// ```
    /// let words = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    /// let words = concrt_blocks::Pipeline::lines("to be\nor".as_bytes()).par_flat_map(2, words);
    /// assert_eq!(words.collect::<Vec<_>>()?, ["to", "be", "or"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_flat_map<R>(
        self,
        width: usize,
        f: impl Fn(&L) -> R + Send + Sync + 'env,
    ) -> Pipeline<'env, R::Item>
    where
        R: IntoIterator<Item: Send + 'static, IntoIter: Send + 'env>,
    {
        let (lines, lender) = self.into_source(width);
        lines.add_parallel("par_flat_map", StageProperties::FLAT_MAP, width, f, move |f| {
            let mut lender = lender();
            flat_map(move |line| lender.lend(line, |line| Ok(f(line).into_iter().map(Ok))))
        })
    }

    /// Folds the lines into up to `width` states and merges those, as [`Pipeline::par_fold`] does.
    ///
    /// ```
    /// let count = |words: &mut usize, line: &str| *words += line.split_whitespace().count();
    /// let text = concrt_blocks::Pipeline::lines("to be\nor not to be".as_bytes());
    /// assert_eq!(text.par_fold(2, || 0, count, |words, more| *words += more)?, 6);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The first bad line, an error of the reader, or the errors of [`Pipeline::for_each`].
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_fold<S: Send + 'env>(
        self,
        width: usize,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, &L) + Send + Sync + 'env,
        mut merge: impl FnMut(&mut S, S),
    ) -> Result<S> {
        let (lines, lender) = self.into_source(width);
        let fold = move |(state, lender): &mut (S, Lender<L>), line| {
            lender.lend(line, |line| {
                fold(state, line);
                Ok(())
            })
        };
        let init = move || (init(), lender());
        let (total, _) =
            lines.try_par_fold(width, init, fold, |(total, _), (other, _)| merge(total, other))?;
        Ok(total)
    }

    /// Returns the source for a stage of this `width`, and a function that makes each lane's
    /// lender.
    fn into_source(
        self,
        width: usize,
    ) -> (Pipeline<'env, Line>, impl Fn() -> Lender<L> + Send + Sync + use<L>) {
        let Self { reader, name, is_text, view, limit, is_adaptive, has_header, tracker, hooks } =
            self;
        let pieces = Pieces::new(width);
        let lent_pieces = pieces.clone();
        let source = StageDefinition::with_operators_from(
            "lines",
            StageProperties::SOURCE,
            move |settings| {
                let early_stop = std::mem::take(&mut settings.early_stop);
                let reader = PieceReader::new(reader, limit.bytes);
                let mut source = LineSource::new(reader, is_text, pieces, early_stop);
                if let Some((start, tracker)) = tracker {
                    source.track(start, tracker);
                }
                if has_header {
                    source.skip_header();
                }
                Operators::one(source)
            },
        );
        let lines =
            hooks.into_iter().fold(Pipeline::with_source(source).name(name), Pipeline::hook);
        (if is_adaptive { lines.adaptive() } else { lines }, move || {
            Lender::new(lent_pieces.clone(), view, limit)
        })
    }
}

impl Lines<'_, [u8]> {
    /// Like [`max_line`](Self::max_line), but a longer line is no error. The function gets its
    /// first `bytes` bytes, and the rest is skipped.
    ///
    /// ```
    /// let file = concrt_blocks::Pipeline::byte_lines("interminable\nend".as_bytes());
    /// let starts: Vec<_> = file.truncate(5).par_map(2, <[u8]>::to_vec).collect()?;
    /// assert_eq!(starts, [&b"inter"[..], b"end"]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Panics
    /// If `bytes` is 0.
    #[track_caller]
    pub fn truncate(self, bytes: usize) -> Self {
        let mut lines = self.max_line(bytes);
        lines.limit.truncates = true;
        lines
    }
}

impl<L: ?Sized> fmt::Debug for Lines<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").field("max_line", &self.limit.bytes).finish_non_exhaustive()
    }
}
