//! Categories: one for each topic of the settings, one of counters and one of events, all within
//! one more.

use super::{Outcome, among, event_types, give_index, give_number, give_text, performance};
use crate::argument::Place;
use mpi_runtime::Setting;
use std::ops::Range;
use std::sync::LazyLock;

#[derive(Default)]
struct Category {
    name: &'static str,
    meaning: String,
    control: Range<usize>,
    performance: Range<usize>,
    events: Range<usize>,
    categories: Range<usize>,
}

static ALL: LazyLock<Vec<Category>> = LazyLock::new(|| {
    let named =
        |name, meaning: &str| Category { name, meaning: meaning.into(), ..Category::default() };
    let mut all = vec![named("Keel", "All that Keel shows to tools.")];
    let mut first = 0;
    for settings in Setting::ALL.chunk_by(|a, b| a.topic == b.topic) {
        let (topic, control) = (settings[0].topic, first..first + settings.len());
        first = control.end;
        let meaning = format!("The settings under \"{topic}\" in Keel's manual.");
        all.push(Category { control, ..named(topic, &meaning) });
    }
    let counters = named("Counters", "What a rank counts of its traffic and its recoveries.");
    all.push(Category { performance: 0..performance::VARIABLES, ..counters });
    let events = named("Events", "What happens to a rank's messages and links.");
    all.push(Category { events: 0..event_types::ALL.len(), ..events });
    all[0].categories = 1..all.len();
    all
});

fn at(index: i32) -> Outcome<&'static Category> {
    Ok(&ALL[among(index, ALL.len())?])
}

fn give_members(members: &Range<usize>, room: i32, indices: Place<i32>) -> Outcome {
    let room = usize::try_from(room).map_err(|_| crate::abi::MPI_T_ERR_INVALID)?;
    if room > 0 && !members.is_empty() {
        super::needed(indices)?.fill(members.clone().take(room).map(|index| index as i32));
    }
    Ok(())
}

pub fn t_category_get_num(number: Place<i32>) -> Outcome {
    give_number(ALL.len(), number)
}

pub fn t_category_get_index(name: Place<u8>, index: Place<i32>) -> Outcome {
    give_index(ALL.iter().map(|category| category.name), name, index)
}

pub fn t_category_get_info(
    index: i32,
    name: Place<u8>,
    name_len: Place<i32>,
    description: Place<u8>,
    description_len: Place<i32>,
    control: Place<i32>,
    performance: Place<i32>,
    categories: Place<i32>,
) -> Outcome {
    let category = at(index)?;
    give_text(category.name, name, name_len);
    give_text(&category.meaning, description, description_len);
    control.set(category.control.len() as i32);
    performance.set(category.performance.len() as i32);
    categories.set(category.categories.len() as i32);
    Ok(())
}

pub fn t_category_get_num_events(index: i32, number: Place<i32>) -> Outcome {
    give_number(at(index)?.events.len(), number)
}

pub fn t_category_get_cvars(index: i32, room: i32, indices: Place<i32>) -> Outcome {
    give_members(&at(index)?.control, room, indices)
}

pub fn t_category_get_pvars(index: i32, room: i32, indices: Place<i32>) -> Outcome {
    give_members(&at(index)?.performance, room, indices)
}

pub fn t_category_get_events(index: i32, room: i32, indices: Place<i32>) -> Outcome {
    give_members(&at(index)?.events, room, indices)
}

pub fn t_category_get_categories(index: i32, room: i32, indices: Place<i32>) -> Outcome {
    give_members(&at(index)?.categories, room, indices)
}

/// They never change.
pub fn t_category_changed(update: Place<i32>) -> Outcome {
    give_number(0, update)
}
