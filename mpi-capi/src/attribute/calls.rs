//! The same five calls for each kind of object.

use super::key::Key;
use super::{Attributes, predefined};
use crate::argument::{Callback, Word, WordOut};
use crate::communicator::{self, Comm};
use crate::constants::MPI_KEYVAL_INVALID;
use crate::datatype::{self, Type};
use crate::error::Result;
use crate::handle::Object;
use crate::window::{self, Win};
use std::cell::Cell;

fn free<T: Object>(key: &Cell<i32>) -> Result {
    Key::free(T::NOUN, key.get()).map(|()| key.set(MPI_KEYVAL_INVALID))
}

fn find<T: Object>(attributes: &Attributes, key: i32, out: &WordOut) -> Result<Option<isize>> {
    Ok(attributes.find(&Key::get(T::NOUN, key)?).map(|it| it.seen_from(out.language)))
}

fn answer(value: Option<isize>, out: &WordOut, flag: &Cell<i32>) {
    value.inspect(|&value| out.set(value));
    flag.set(value.is_some().into());
}

pub fn comm_create_keyval(
    copy: Callback,
    delete: Callback,
    key: &Cell<i32>,
    extra: Word,
) -> Result {
    Key::create(Comm::NOUN, copy, delete, extra).map(|handle| key.set(handle))
}

pub fn comm_free_keyval(key: &Cell<i32>) -> Result {
    free::<Comm>(key)
}

pub fn comm_set_attr(comm: i32, key: i32, value: Word) -> Result {
    communicator::TABLE.share(comm)?.attributes.set(comm, Key::get(Comm::NOUN, key)?, value)
}

pub fn comm_get_attr(comm: i32, key: i32, out: WordOut, flag: &Cell<i32>) -> Result {
    let comm = communicator::TABLE.get(comm)?;
    let value = match predefined::of_communicator(key, out.language) {
        Some(value) => value,
        None => find::<Comm>(&comm.attributes, key, &out)?,
    };
    answer(value, &out, flag);
    Ok(())
}

pub fn comm_delete_attr(comm: i32, key: i32) -> Result {
    communicator::TABLE.share(comm)?.attributes.delete(comm, &Key::get(Comm::NOUN, key)?)
}

pub fn type_create_keyval(
    copy: Callback,
    delete: Callback,
    key: &Cell<i32>,
    extra: Word,
) -> Result {
    Key::create(Type::NOUN, copy, delete, extra).map(|handle| key.set(handle))
}

pub fn type_free_keyval(key: &Cell<i32>) -> Result {
    free::<Type>(key)
}

pub fn type_set_attr(datatype: i32, key: i32, value: Word) -> Result {
    datatype::TABLE.share(datatype)?.attributes.set(datatype, Key::get(Type::NOUN, key)?, value)
}

pub fn type_get_attr(datatype: i32, key: i32, out: WordOut, flag: &Cell<i32>) -> Result {
    answer(find::<Type>(&datatype::TABLE.get(datatype)?.attributes, key, &out)?, &out, flag);
    Ok(())
}

pub fn type_delete_attr(datatype: i32, key: i32) -> Result {
    datatype::TABLE.share(datatype)?.attributes.delete(datatype, &Key::get(Type::NOUN, key)?)
}

pub fn win_create_keyval(copy: Callback, delete: Callback, key: &Cell<i32>, extra: Word) -> Result {
    Key::create(Win::NOUN, copy, delete, extra).map(|handle| key.set(handle))
}

pub fn win_free_keyval(key: &Cell<i32>) -> Result {
    free::<Win>(key)
}

pub fn win_set_attr(win: i32, key: i32, value: Word) -> Result {
    window::TABLE.share(win)?.attributes.set(win, Key::get(Win::NOUN, key)?, value)
}

pub fn win_get_attr(win: i32, key: i32, out: WordOut, flag: &Cell<i32>) -> Result {
    let win = window::TABLE.get(win)?;
    let value = match predefined::of_window(win, key, out.language) {
        None => find::<Win>(&win.attributes, key, &out)?,
        value => value,
    };
    answer(value, &out, flag);
    Ok(())
}

pub fn win_delete_attr(win: i32, key: i32) -> Result {
    window::TABLE.share(win)?.attributes.delete(win, &Key::get(Win::NOUN, key)?)
}
