//! Cubins: ELF files of GPU machine code.

use memchr::memmem;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, elf};

use crate::source::field;
use crate::{Arch, Result, Suffix, corrupt, ptx};

pub(crate) const MACHINE: u16 = 190;
/// The bit of `st_other` that marks a kernel.
const SYMBOL_IS_ENTRY: u8 = 0x10;
/// The ELF ABI version that moved the architecture within `e_flags` and the toolkit version into a note.
pub(crate) const NOTES_ABI: u8 = 8;
const OLD_FLAG_SPECIFIC: u32 = 0x800;

fn is_64_bit(bytes: &[u8]) -> bool {
    bytes.get(4) == Some(&2)
}

pub(crate) fn kernel_names(bytes: &[u8]) -> Result<Vec<String>> {
    if is_64_bit(bytes) {
        entries::<elf::FileHeader64<Le>>(bytes)
    } else {
        entries::<elf::FileHeader32<Le>>(bytes)
    }
}

fn entries<Elf: FileHeader<Endian = Le>>(bytes: &[u8]) -> Result<Vec<String>> {
    let sections = sections::<Elf>(bytes)?;
    let symbols = sections.symbols(Le, bytes, elf::SHT_SYMTAB)?;
    // Any number of symbols may share one long name.
    let mut room = 4 * bytes.len();
    symbols
        .iter()
        .filter(|symbol| {
            symbol.st_type() == elf::STT_FUNC && symbol.st_other().0 & SYMBOL_IS_ENTRY != 0
        })
        .map(|symbol| {
            let name = symbols.symbol_name(Le, symbol)?;
            let Some(left) = room.checked_sub(name.len()) else {
                return corrupt("its kernels' names are longer than the cubin");
            };
            room = left;
            Ok(String::from_utf8_lossy(name).into_owned())
        })
        .collect()
}

fn sections<Elf: FileHeader<Endian = Le>>(
    bytes: &[u8],
) -> Result<object::read::elf::SectionTable<'_, Elf>> {
    let header = Elf::parse(bytes)?;
    header.program_headers(Le, bytes)?;
    Ok(header.sections(Le, bytes)?)
}

/// The note in which ptxas records its version and options.
fn tool_note(bytes: &[u8]) -> Option<&[u8]> {
    section(bytes, b".note.nv.tkinfo")
}

pub(crate) fn section<'a>(bytes: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let sections = sections::<elf::FileHeader64<Le>>(bytes).ok()?;
    sections.section_by_name(Le, name)?.1.data(Le, bytes).ok()
}

pub(crate) fn toolkit(bytes: &[u8]) -> Option<(u16, u16)> {
    if *bytes.get(8)? >= NOTES_ABI {
        return ptx::release(tool_note(bytes)?);
    }
    let version = u32::from_le_bytes(bytes.get(20..24)?.try_into().ok()?);
    (50..1000)
        .contains(&version)
        .then_some(((version / 10) as u16, (version % 10) as u16))
}

/// The architecture of a cubin that has no fatbin entry to name it.
pub(crate) fn arch(bytes: &[u8]) -> Result<Arch> {
    if bytes.len() < 64 {
        return corrupt("the cubin's header is cut short");
    }
    let flags = u32::from_le_bytes(field(bytes, if is_64_bit(bytes) { 48 } else { 36 }));
    if bytes[8] < NOTES_ABI {
        let suffix = if flags & OLD_FLAG_SPECIFIC != 0 {
            Suffix::Specific
        } else {
            Suffix::None
        };
        return Ok(Arch::new((flags & 0xff) as u16, suffix));
    }
    // These flags are the same for 100, 100a and 100f. Only the recorded command line tells them apart.
    let number = (flags >> 8 & 0xff) as u16;
    let named = tool_note(bytes).and_then(|note| {
        let option = b"-arch sm_";
        Arch::parse(ptx::word(
            &note[memmem::find(note, option)? + option.len()..],
        ))
    });
    Ok(named
        .filter(|arch| arch.number == number)
        .unwrap_or(Arch::new(number, Suffix::None)))
}
