//! The program's own resources, which graphs keep alive.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use super::store::store;
use crate::{
    abi::{Handle, Out, Result, Status, UserData, as_host_function, export, require},
    lock,
};

export! {
    cuUserObjectCreate(object: Out<Handle>, data: UserData, destroy: Option<extern "C" fn(UserData)>, count: u32, flags: u32) =>
        object.set_with(|| create(destroy.ok_or(Status::INVALID_VALUE)?, data, count, flags));
    cuUserObjectRetain(object: Handle, count: u32) => of_program().retain(&find(object)?, count);
    cuUserObjectRelease(object: Handle, count: u32) => of_program().release(object, count);
    cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) => retain_for_graph(graph, object, count, flags);
    cuGraphReleaseUserObject(graph: Handle, object: Handle, count: u32) => store().graph_mut(graph)?.user_objects.release(object, count);
}

const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

static OBJECTS: Mutex<BTreeMap<Handle, Weak<UserObject>>> = Mutex::new(BTreeMap::new());

pub(super) struct UserObject {
    handle: Handle,
    destroy: extern "C" fn(UserData),
    data: UserData,
}

impl Drop for UserObject {
    fn drop(&mut self) {
        lock(&OBJECTS).remove(&self.handle);
        // The program's code must not run under the driver's locks, nor under its own.
        let (destroy, data) = (self.destroy, self.data);
        std::thread::spawn(move || as_host_function(|| destroy(data)));
    }
}

/// One owner's counted references.
#[derive(Clone, Default)]
pub(super) struct References(BTreeMap<Handle, (Arc<UserObject>, u64)>);

impl References {
    fn retain(&mut self, object: &Arc<UserObject>, count: u32) -> Result {
        require(count as i32 > 0)?;
        self.0.entry(object.handle).or_insert_with(|| (object.clone(), 0)).1 += u64::from(count);
        Ok(())
    }

    fn release(&mut self, object: Handle, count: u32) -> Result {
        let (_, held) = self.0.get_mut(&object).ok_or(Status::INVALID_VALUE)?;
        require((1..=*held).contains(&count.into()))?;
        *held -= u64::from(count);
        if *held == 0 {
            self.0.remove(&object);
        }
        Ok(())
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = Arc<UserObject>> {
        self.0.values().map(|(object, _)| object.clone())
    }
}

fn of_program() -> MutexGuard<'static, References> {
    static REFERENCES: Mutex<References> = Mutex::new(References(BTreeMap::new()));
    lock(&REFERENCES)
}

fn find(object: Handle) -> Result<Arc<UserObject>> {
    lock(&OBJECTS).get(&object).and_then(Weak::upgrade).ok_or(Status::INVALID_VALUE)
}

fn create(destroy: extern "C" fn(UserData), data: UserData, count: u32, flags: u32) -> Result<Handle> {
    require(flags == NO_DESTRUCTOR_SYNC && count as i32 > 0)?;
    let object = Arc::new(UserObject { handle: Handle::unique(), destroy, data });
    lock(&OBJECTS).insert(object.handle, Arc::downgrade(&object));
    of_program().retain(&object, count).map(|()| object.handle)
}

fn retain_for_graph(graph: Handle, object: Handle, count: u32, flags: u32) -> Result {
    require(flags <= MOVE)?;
    let (object, mut store) = (find(object)?, store());
    let graph = store.graph_mut(graph)?;
    if flags == MOVE {
        of_program().release(object.handle, count)?;
    }
    graph.user_objects.retain(&object, count)
}
