//! The import and export tables of a PE file. Delayed imports are left out, as loading does without them.

use object::LittleEndian as Le;
use object::pe::{
    IMAGE_DIRECTORY_ENTRY_EXPORT, IMAGE_DIRECTORY_ENTRY_IMPORT, IMAGE_FILE_MACHINE_I386,
};

use super::{Import, Links, MAX_ENTRIES, MAX_SYMBOLS, Names, Origin, gnu_hash, table, words};
use crate::layout::pe::{Headers, file_offset, headers, table_offset};
use crate::layout::with_cache;
use crate::{Error, ReadAt, Result, corrupt};

/// The bit of an import that says it has a number and no name.
const BY_NUMBER: u64 = 1 << 63;

pub(super) fn read(source: &dyn ReadAt) -> Result<Links> {
    with_cache(source, 0..source.size()?, |data| {
        let headers = headers(data)?;
        let machine = headers.0.machine.get(Le);
        if machine == IMAGE_FILE_MACHINE_I386 {
            return Err(Error::Unsupported("it is a 32-bit file".into()));
        }
        let mut links = Links {
            is_windows: true,
            machine: machine.0,
            ..Links::default()
        };
        let mut names = Names::new(source)?;
        imports(source, &headers, &mut names, &mut links)?;
        if let Some(at) = table_offset(&headers, IMAGE_DIRECTORY_ENTRY_EXPORT) {
            let directory = words(source, at, 10)?;
            let count = directory[6];
            let list = directory[8];
            if count > 0 {
                for name in words(source, offset(&headers, list)?, count.into())? {
                    links
                        .exports
                        .push(gnu_hash(&names.at(offset(&headers, name)?)?));
                }
            }
        }
        Ok(links)
    })
}

fn offset(headers: &Headers, address: u32) -> Result<u64> {
    file_offset(&headers.2, address)
        .map_or_else(|| corrupt("one of its tables lies in no section"), Ok)
}

fn imports(
    source: &dyn ReadAt,
    headers: &Headers,
    names: &mut Names,
    links: &mut Links,
) -> Result<()> {
    let Some(start) = table_offset(headers, IMAGE_DIRECTORY_ENTRY_IMPORT) else {
        return Ok(());
    };
    let ahead = crate::source::ReadAhead::new(source)?;
    let mut left = MAX_SYMBOLS;
    for index in 0..MAX_ENTRIES {
        let entry = words(source, start + 20 * index, 5)?;
        let lookups = entry[0];
        let name = entry[3];
        let addresses = entry[4];
        if name == 0 {
            break;
        }
        let library = names.at(offset(headers, name)?)?;
        links.needed.push(library.clone());
        links.origins.push(Origin {
            library,
            version: None,
        });
        let mut at = offset(headers, if lookups == 0 { addresses } else { lookups })?;
        while let lookup @ 1.. = u64::from_le_bytes(table(&ahead, at, 1)?[0]) {
            if left == 0 {
                return corrupt("its import table has no end");
            }
            (at, left) = (at + 8, left - 1);
            if lookup & BY_NUMBER == 0 {
                // Two bytes of hint come before the name.
                let name = names.at(offset(headers, lookup as u32)? + 2)?;
                links.imports.push(Import::new(name, Some(index as u16)));
            }
        }
    }
    Ok(())
}
