//! Grids of ranks, in row-major order.

use crate::error::{Error, ErrorClass, Result, bail};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    sizes: Vec<u32>,
    periods: Vec<bool>,
}

impl Cartesian {
    /// A grid that must fit in `ranks`. With no dimensions it has one rank.
    pub fn new(sizes: &[i32], periods: &[bool], ranks: u32) -> Result<Self> {
        if sizes.len() != periods.len() || sizes.iter().any(|&size| size <= 0) {
            bail!(Dims, "{sizes:?} are not the sizes of {} dimensions", periods.len());
        }
        let total = sizes.iter().try_fold(1u32, |total, &size| total.checked_mul(size as u32));
        if total.is_none_or(|total| total > ranks) {
            bail!(Arg, "a grid of {sizes:?} needs more than the {ranks} ranks there are");
        }
        Ok(Self { sizes: sizes.iter().map(|&size| size as u32).collect(), periods: periods.into() })
    }

    pub fn sizes(&self) -> &[u32] {
        &self.sizes
    }

    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    pub fn ranks(&self) -> u32 {
        self.sizes.iter().product()
    }

    pub fn coordinates(&self, rank: i32) -> Result<Vec<u32>> {
        let mut rest = super::graph::check_rank(rank, self.ranks())?;
        let mut coordinates = self.sizes.clone();
        for place in coordinates.iter_mut().rev() {
            (rest, *place) = (rest / *place, rest % *place);
        }
        Ok(coordinates)
    }

    /// Coordinates wrap where the grid is periodic.
    pub fn rank(&self, coordinates: &[i32]) -> Result<u32> {
        let rank = coordinates.iter().zip(0..self.sizes.len()).try_fold(0, |rank, (&place, at)| {
            Some(rank * self.sizes[at] + self.wrap(at, place.into())?)
        });
        rank.filter(|_| coordinates.len() == self.sizes.len()).ok_or_else(|| {
            Error::new(
                ErrorClass::Arg,
                format!("{coordinates:?} is outside a grid of {:?}", self.sizes),
            )
        })
    }

    /// The source and destination of a shift. `None` is off the edge.
    pub fn shift(&self, rank: u32, dimension: i32, by: i32) -> Result<(Option<u32>, Option<u32>)> {
        let dimensions = self.sizes.len();
        let at =
            usize::try_from(dimension).ok().filter(|&at| at < dimensions).ok_or_else(|| {
                let class = if dimensions == 0 { ErrorClass::Topology } else { ErrorClass::Arg };
                Error::new(
                    class,
                    format!("a grid of {dimensions} dimensions has no dimension {dimension}"),
                )
            })?;
        Ok((self.step(rank, at, -i64::from(by)), self.step(rank, at, by.into())))
    }

    /// The grid of the dimensions that `remain`, and which of those grids `rank` is in.
    pub(crate) fn slice(&self, rank: u32, remain: &[bool]) -> Result<(Self, u32)> {
        if remain.len() != self.sizes.len() {
            bail!(Dims, "the grid has {} dimensions, not {}", self.sizes.len(), remain.len());
        }
        let (mut slice, mut which) = (Self { sizes: Vec::new(), periods: Vec::new() }, 0);
        for (at, place) in self.coordinates(rank as i32)?.into_iter().enumerate() {
            if remain[at] {
                slice.sizes.push(self.sizes[at]);
                slice.periods.push(self.periods[at]);
            } else {
                which = which * self.sizes[at] + place;
            }
        }
        Ok((slice, which))
    }

    pub(super) fn neighbour(&self, rank: u32, slot: usize) -> Option<u32> {
        self.step(rank, slot / 2, [-1, 1][slot % 2])
    }

    fn step(&self, rank: u32, at: usize, by: i64) -> Option<u32> {
        let stride: u32 = self.sizes[at + 1..].iter().product();
        let place = rank / stride % self.sizes[at];
        Some(rank - place * stride + self.wrap(at, i64::from(place) + by)? * stride)
    }

    fn wrap(&self, at: usize, place: i64) -> Option<u32> {
        let size = i64::from(self.sizes[at]);
        let wrapped = if (0..size).contains(&place) { place } else { place.rem_euclid(size) };
        (self.periods[at] || wrapped == place).then_some(wrapped as u32)
    }
}
