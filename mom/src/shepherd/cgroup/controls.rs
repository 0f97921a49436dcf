//! What each version of cgroups has to be told for each limit. No I/O happens here.

use itertools::Itertools;
use torsion_proto::wire::shepherd::bounds::Device;

use super::layout::Version;
use crate::hardware::Binding;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Control {
    pub file: &'static str,
    pub value: String,
    /// Not every kernel has the file.
    pub is_optional: bool,
}

fn needed(file: &'static str, value: impl ToString) -> Control {
    Control { file, value: value.to_string(), is_optional: false }
}

fn optional(file: &'static str, value: impl ToString) -> Control {
    Control { is_optional: true, ..needed(file, value) }
}

fn limit(amount: u64, none: &str) -> String {
    if amount == 0 { none.into() } else { amount.to_string() }
}

/// Swap is no way past the limit.
pub fn memory(version: Version, bytes: u64) -> Vec<Control> {
    match version {
        // The limit with swap may at no time be below the one without.
        Version::One => vec![
            optional("memory.memsw.limit_in_bytes", -1),
            needed("memory.limit_in_bytes", limit(bytes, "-1")),
            optional("memory.memsw.limit_in_bytes", limit(bytes, "-1")),
            // For kernels that do not count swap.
            optional("memory.swappiness", 0),
        ],
        Version::Two => {
            vec![needed("memory.max", limit(bytes, "max")), optional("memory.swap.max", 0)]
        }
    }
}

pub fn processes(most: u32) -> Vec<Control> {
    vec![needed("pids.max", limit(most.into(), "max"))]
}

/// `any_domain` is how to say that memory may come from anywhere.
pub fn cores(binding: Option<&Binding>, any_domain: &str) -> Vec<Control> {
    let cpus = binding.map_or(&[][..], |binding| &binding.cpus).iter().join(",");
    let domains = binding.map(|it| it.domains.iter().join(",")).filter(|it| !it.is_empty());
    let domains = domains.as_deref().unwrap_or(any_domain.trim());
    // Writing nothing at all would not clear them.
    vec![needed("cpuset.cpus", cpus + "\n"), needed("cpuset.mems", format!("{domains}\n"))]
}

/// For version 1.
pub fn devices(closed: &[Device]) -> Vec<Control> {
    let deny = |it: &Device| needed("devices.deny", format!("c {}:{} rwm", it.major, it.minor));
    [needed("devices.allow", "a")].into_iter().chain(closed.iter().map(deny)).collect()
}

/// For version 2: a program that is given the kind, major and minor number of a device, and
/// returns 0 for those that are closed.
pub fn device_filter(closed: &[Device]) -> Vec<[u8; 8]> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SKIP_UNLESS: u8 = 0x55;
    const MOVE: u8 = 0xb7;
    const EXIT: u8 = 0x95;
    const CHARACTER_DEVICE: u32 = 2;
    let instruction = |code: u8, to: u8, from: u8, offset: i16, constant: u32| {
        let registers = if cfg!(target_endian = "big") { to << 4 | from } else { from << 4 | to };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), constant.to_ne_bytes());
        [code, registers, a, b, c, d, e, f]
    };
    let answer = |verdict| [instruction(MOVE, 0, 0, 0, verdict), instruction(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(LOAD_WORD, 2, 1, 0, 0),
        instruction(AND, 2, 0, 0, 0xffff),
        instruction(LOAD_WORD, 3, 1, 4, 0),
        instruction(LOAD_WORD, 4, 1, 8, 0),
    ];
    for device in closed {
        program.extend([
            instruction(SKIP_UNLESS, 2, 0, 4, CHARACTER_DEVICE),
            instruction(SKIP_UNLESS, 3, 0, 3, device.major),
            instruction(SKIP_UNLESS, 4, 0, 2, device.minor),
        ]);
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}
