//! Maps whose values live and die with a task.

use core::{ffi::c_void, ptr};

use aya_ebpf::{
    bindings::{
        BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE, bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE,
    },
    helpers::generated as helpers,
};

use crate::task::Task;

/// A map's definition as BTF has it: each number is the length of an array.
#[repr(C)]
pub(crate) struct TaskStorage<Value> {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const Value,
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: only the types of its fields matter, and nothing reads them.
unsafe impl<Value> Sync for TaskStorage<Value> {}

impl<Value> TaskStorage<Value> {
    pub(crate) const fn new() -> Self {
        Self { r#type: ptr::null(), key: ptr::null(), value: ptr::null(), map_flags: ptr::null() }
    }

    #[inline]
    pub(crate) fn get(&self, task: Task) -> Option<&'static mut Value> {
        self.find(task, ptr::null_mut(), 0)
    }

    /// Without `first`, a new value is all zeros.
    #[inline]
    pub(crate) fn get_or_insert(
        &self,
        task: Task,
        first: Option<&mut Value>,
    ) -> Option<&'static mut Value> {
        let first = first.map_or(ptr::null_mut(), ptr::from_mut);
        self.find(task, first, BPF_LOCAL_STORAGE_GET_F_CREATE.into())
    }

    #[inline]
    pub(crate) fn remove(&self, task: Task) {
        // SAFETY: the helper frees the value only once no program can be using it.
        unsafe { helpers::bpf_task_storage_delete(self.map(), task.as_ptr()) };
    }

    #[inline]
    fn find(&self, task: Task, first: *mut Value, flags: u64) -> Option<&'static mut Value> {
        // SAFETY: the helper copies `first`, and its value stays valid while the program runs.
        unsafe {
            let found =
                helpers::bpf_task_storage_get(self.map(), task.as_ptr(), first.cast(), flags);
            found.cast::<Value>().as_mut()
        }
    }

    #[inline]
    fn map(&self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }
}
