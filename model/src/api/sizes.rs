//! Schemas of the sizes in requests, which may be text or numbers.

use utoipa::openapi::schema::{Object, ObjectBuilder, SchemaType, Type};

use crate::harvest::Amount;
use crate::settings::LEAST_STORAGE;

/// 4 PiB.
const LARGEST: u64 = 1 << 52;

fn size(description: &str, more_types: &[Type]) -> ObjectBuilder {
    let types = [Type::Integer, Type::String].iter().chain(more_types).cloned();
    ObjectBuilder::new().schema_type(SchemaType::from_iter(types)).description(Some(description))
}

pub(super) fn memory() -> Object {
    let size = size("A size such as `256MiB`, or a number of bytes. In a job, it is for each task.", &[]);
    size.minimum(Some(Amount::LEAST_TASK.memory.0)).maximum(Some(LARGEST)).examples(["256MiB"]).build()
}

fn storage(more_types: &[Type]) -> Object {
    let size =
        size("A number of bytes, or a size such as `64GiB`. The operator sets the default, and the most.", more_types);
    size.minimum(Some(LEAST_STORAGE.0)).maximum(Some(LARGEST)).examples(["64GiB"]).build()
}

pub(super) fn storage_limit() -> Object {
    storage(&[])
}

pub(super) fn storage_limit_or_null() -> Object {
    storage(&[Type::Null])
}
