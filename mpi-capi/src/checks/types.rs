//! Whether a datatype names the type that its variable has (MPI 4.1, section 3.3.1).

use super::variables::Object;
use mpi_core::{Field, Representation};
use mpi_runtime::variables::Parts;

/// So many of a field's first elements are compared, and its last.
const COMPARED: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Right,
    /// MPI forbids it, but the bits mean the same on both sides, and many programs do it.
    Harmless,
    Wrong,
}

/// How the worst of the field's elements that lie in `object` fits, and the type that it meets.
pub fn compare<'a>(field: &Field, object: &'a Object) -> (Fit, &'a str) {
    let ((given, size), (repeats, step)) = (field.basic.representation(), field.repeats);
    if given == Representation::Untyped {
        return (Fit::Right, "");
    }
    let first = (0..repeats.min(COMPARED) as isize).map(|at| at.wrapping_mul(step));
    let places = first.map(|shift| field.first.wrapping_add_signed(shift));
    let places = places.chain([field.span.end.wrapping_sub(size)]);
    let part_at = |place: usize| {
        let offset = (place - object.bytes.start).checked_rem(object.shape.size)?;
        let (part, inside) = object.shape.part_at(offset);
        let Parts::Scalar(declared, name) = &part.parts else { return None };
        Some((*declared, part.size, inside, name.as_str()))
    };
    let fit = |place: usize| {
        let (declared, room, inside, name) = part_at(place)?;
        let is_integer = |it| it != Representation::Float;
        let fit = match (given, declared) {
            // An array of characters is C's raw storage.
            _ if room == 1 && declared != Representation::Logical => Fit::Right,
            // And C lets any object be copied as characters, so only a part of one is wrong.
            _ if size == 1 && room > 1 && given != Representation::Logical => {
                // A copy in pieces ends inside an element too, but not with a byte for each.
                let is_miscounted = field.span.start == object.bytes.start
                    && (room == object.bytes.len()
                        || field.span.len() * room == object.bytes.len());
                let ends_inside = place + 1 == field.span.end && inside + 1 < room;
                match field.span.end >= object.bytes.end {
                    _ if ends_inside && is_miscounted => Fit::Wrong,
                    true => Fit::Right,
                    false => Fit::Harmless,
                }
            }
            _ if inside != 0 || room != size || is_integer(given) != is_integer(declared) => {
                Fit::Wrong
            }
            (Representation::Signed, Representation::Unsigned)
            | (Representation::Unsigned, Representation::Signed) => Fit::Harmless,
            (Representation::Signed | Representation::Unsigned, Representation::Logical)
                if room > 1 =>
            {
                Fit::Harmless
            }
            _ => Fit::Right,
        };
        Some((fit, name))
    };
    let fits = places.filter(|place| object.bytes.contains(place)).filter_map(fit);
    fits.max_by_key(|(fit, _)| *fit).unwrap_or((Fit::Right, ""))
}
