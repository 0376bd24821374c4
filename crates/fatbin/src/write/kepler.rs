//! Relabels sm_37 cubins as sm_35. The K80's chip has more registers and shared memory than the K40's, but a block
//! may use no more of them.

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as Le, elf};

use crate::source::field;
use crate::{Error, Result, corrupt, cubin};

pub(super) const K40: u8 = 35;
pub(super) const K80: u8 = 37;
/// Where `e_flags` holds the real and the virtual architecture.
const LABELS: [usize; 2] = [48, 50];
const INFO_SECTION: u32 = 0x7000_0000;
const MAX_SHARED_BYTES: u64 = 48 << 10;
const MAX_REGISTERS: u64 = 64 << 10;

const MAX_THREADS: u8 = 0x05;
const REQUIRED_THREADS: u8 = 0x10;
/// The attributes that mean the same on both chips: threads, parameters, stacks, textures, registers and
/// the places of certain instructions. docs/evidence.md says how that was measured.
const KNOWN: [u8; 21] = [
    0x04,
    MAX_THREADS,
    0x0a,
    0x0f,
    REQUIRED_THREADS,
    0x11,
    0x12,
    0x15,
    0x16,
    0x17,
    0x19,
    0x1b,
    0x1c,
    0x1d,
    0x1e,
    0x23,
    0x25,
    0x28,
    0x2f,
    0x31,
    0x37,
];

pub(super) fn relabel(bytes: &mut [u8]) -> Result<()> {
    if bytes.len() < 64 || bytes[4] != 2 || bytes[8] >= cubin::NOTES_ABI || bytes[LABELS[0]] != K80
    {
        return Err(Error::Unsupported("it is not a 64-bit sm_37 cubin".into()));
    }
    check(bytes)?;
    LABELS.iter().for_each(|&at| bytes[at] = bytes[at].min(K40));
    Ok(())
}

fn check(bytes: &[u8]) -> Result<()> {
    let sections = elf::FileHeader64::<Le>::parse(bytes)?.sections(Le, bytes)?;
    for section in sections.iter() {
        let name = String::from_utf8_lossy(sections.section_name(Le, section)?);
        let refuse = |kernel: Option<&str>, why: String| {
            Err(Error::Unsupported(format!(
                "{} {why}",
                kernel.map_or("a cubin".to_owned(), |name| format!("the kernel {name}"))
            )))
        };
        if name.starts_with(".nv.shared.") && section.sh_size(Le) > MAX_SHARED_BYTES {
            return refuse(
                name.strip_prefix(".nv.shared."),
                format!(
                    "has {} bytes of shared memory, and sm_35 allows {MAX_SHARED_BYTES}",
                    section.sh_size(Le)
                ),
            );
        }
        if section.sh_type(Le).0 != INFO_SECTION {
            continue;
        }
        // A kernel's attributes link to its code, whose header has the number of registers.
        let code = sections
            .section(object::SectionIndex(section.sh_info(Le) as usize))
            .ok();
        let kernel = name.strip_prefix(".nv.info.");
        let registers = code.map_or(0, |code| u64::from(code.sh_info(Le) >> 24));
        let mut rest = section.data(Le, bytes)?;
        while !rest.is_empty() {
            let Some((attribute, value)) = next_attribute(&mut rest) else {
                return corrupt(format!("{name} is cut short"));
            };
            if !KNOWN.contains(&attribute) {
                return refuse(
                    kernel,
                    format!(
                        "has the attribute {attribute:#04x}, whose meaning on sm_35 is not known"
                    ),
                );
            }
            let sizes = value
                .as_chunks::<4>()
                .0
                .iter()
                .map(|size| u64::from(u32::from_le_bytes(*size)));
            let threads = sizes.fold(1u64, u64::saturating_mul).min(1024);
            if [MAX_THREADS, REQUIRED_THREADS].contains(&attribute)
                && registers_per_block(registers, threads) > MAX_REGISTERS
            {
                return refuse(
                    kernel,
                    format!(
                        "needs {registers} registers for each of {threads} threads, and sm_35 allows {MAX_REGISTERS} in a block"
                    ),
                );
            }
        }
    }
    Ok(())
}

/// Registers are given out by 256 to a warp, and warps by four.
fn registers_per_block(registers: u64, threads: u64) -> u64 {
    (registers * 32).next_multiple_of(256) * threads.div_ceil(32).next_multiple_of(4)
}

fn next_attribute<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    const HAS_LENGTH: u8 = 4;
    let (head, after) = rest.split_first_chunk::<4>()?;
    let len = if head[0] == HAS_LENGTH {
        u16::from_le_bytes(field(head, 2)).into()
    } else {
        0
    };
    let (value, after) = after.split_at_checked(len)?;
    *rest = after;
    Some((head[1], value))
}
