//! Names from earlier releases. Each is re-exported, hidden, at the path that it had.

pub mod choose {
    pub use crate::choose::ImageRequest as Wish;
}

pub mod install {
    pub use crate::install::Installs as Shelf;
}

pub mod publish {
    pub use crate::publish::CellResult as Outcome;
}

pub mod store {
    pub use crate::network::{async_client, causes};
}

pub mod table {
    pub use crate::table::{CellSummary as Summary, TableEntry as Standing};
}
