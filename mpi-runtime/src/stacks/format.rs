//! The few frames of a stack that a report shows: the call, its caller, and the user's own line.

use super::mpi4py;
use super::objects::file_name;
use mpi_core::report::{Code, Frame};

/// As in `halo.c:12, from solver.c:80`.
pub fn place(stack: &[Frame]) -> Option<String> {
    let inner = stack.iter().take_while(|frame| frame.code == Code::Wrapper);
    let methods = inner.filter(|frame| frame.library == mpi4py::LIBRARY);
    let method = methods.filter_map(|frame| frame.function.as_deref()).last();
    let frames: Vec<_> = stack.iter().filter(|frame| frame.code != Code::Wrapper).collect();
    match (method, chain(&frames)) {
        (Some(method), Some(chain)) => Some(format!("mpi4py's {method} at {chain}")),
        (Some(method), None) => Some(format!("mpi4py's {method}")),
        (None, chain) => chain,
    }
}

fn chain(frames: &[&Frame]) -> Option<String> {
    let (call, callers) = frames.split_first()?;
    let mut words = Vec::from_iter(line(call).or_else(|| function(frames)));
    // Most programs call MPI through a wrapper or a library, so the caller's line says more.
    let caller = callers.iter().position(|frame| frame.source.is_some());
    let own = own_line(frames).and_then(|at| at.checked_sub(1)).filter(|&at| Some(at) > caller);
    let lines = [caller, own].into_iter().flatten().filter_map(|at| line(callers[at]));
    words.extend(lines.map(|line| format!("from {line}")));
    if call.code == Code::Library
        && let Some(Frame { source: None, function: Some(function), .. }) =
            callers.iter().find(|frame| frame.code == Code::Program)
        && own_line(frames).is_none()
    {
        words.push(format!("called by {function}"));
    }
    (!words.is_empty()).then(|| words.join(", "))
}

fn line(frame: &Frame) -> Option<String> {
    frame.source.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)))
}

/// For a call with no line. In a library, the function by which the program entered it is named too.
fn function(frames: &[&Frame]) -> Option<String> {
    let Frame { library, function, code, .. } = frames[0];
    if *code == Code::Program {
        return function.as_ref().map(|function| format!("in {function}"));
    }
    let within = frames.iter().take_while(|frame| frame.library == *library);
    let mut names = within.filter_map(|frame| frame.function.as_ref());
    Some(match (names.next(), names.last()) {
        (Some(inner), Some(entry)) if inner != entry => {
            format!("in {inner} under {entry} ({library})")
        }
        (Some(only), _) => format!("in {only} ({library})"),
        (None, _) => format!("in {library}"),
    })
}

/// The innermost line of the program's own that is not in the file of the call, if any is.
///
/// A library that was linked in statically is told by its sources, which lie in another folder
/// than those of `main`.
fn own_line(frames: &[&Frame]) -> Option<usize> {
    let file = |at: usize| frames[at].source.as_ref().map(|(file, _)| file.as_str());
    let own = (0..frames.len()).filter(|&at| frames[at].code == Code::Program);
    let own = own.filter_map(|at| Some((at, file(at)?)));
    let (_, outermost) = own.clone().next_back()?;
    let folder = &outermost[..outermost.len() - file_name(outermost).len()];
    let mut near = own.filter(|(_, path)| path.starts_with(folder));
    near.clone().find(|(_, path)| Some(*path) != file(0)).or(near.next()).map(|(at, _)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is a library or `app`, a function or `?`, and perhaps a file and line.
    fn placed(frames: &[&str]) -> String {
        let frame = |text: &&str| {
            let words: Vec<_> = text.split(' ').collect();
            let source = words.get(2).and_then(|it| it.split_once(':'));
            Frame {
                library: words[0].to_owned(),
                offset: None,
                function: Some(words[1].to_owned()).filter(|name| name != "?"),
                source: source.map(|(file, line)| (file.to_owned(), line.parse().unwrap())),
                code: match words[0] {
                    "app" => Code::Program,
                    "mpi4py" => Code::Wrapper,
                    _ => Code::Library,
                },
            }
        };
        place(&frames.iter().map(frame).collect::<Vec<_>>()).unwrap_or_default()
    }

    #[test]
    fn a_call_is_followed_past_libraries_and_wrappers_to_the_programs_line() {
        let main = "app main /p/main.c:9";
        assert_eq!(
            placed(&["app f /p/main.c:2", "app g /p/main.c:5", main]),
            "main.c:2, from main.c:5"
        );
        assert_eq!(
            placed(&["app f /p/wrap.c:2", "app g /p/wrap.c:5", main]),
            "wrap.c:2, from wrap.c:5, from main.c:9"
        );
        assert_eq!(
            placed(&["app f /lib/a.c:2", "app g /lib/b.c:5", "app h /lib/c.c:7", main]),
            "a.c:2, from b.c:5, from main.c:9"
        );
        assert_eq!(
            placed(&["l.so inner", "l.so ?", "l.so entry", main]),
            "in inner under entry (l.so), from main.c:9"
        );
        assert_eq!(placed(&["l.so ?", "app main"]), "in l.so, called by main");
        assert_eq!(
            placed(&["mpi4py ?", "mpi4py bcast", "app f /p/a.py:3"]),
            "mpi4py's bcast at a.py:3"
        );
    }
}
