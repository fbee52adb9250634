//! Programs as users write them, against the public API alone. Each directory belongs to a release.
//! Add to them, and never change a line: if one stops compiling or passing, so has a user's program.

mod v0_1;
mod v0_2;
mod v0_3;
