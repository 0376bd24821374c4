//! Writes edited text back in the form that its file had, and only where that loses nothing.

const MARK: &str = "\u{feff}";

/// A way to save text.
#[derive(Clone, Copy)]
pub(super) struct Form {
    /// The byte-order mark, or nothing.
    pub mark: &'static str,
    /// For UTF-16, the bytes of one unit.
    unit: Option<fn(u16) -> [u8; 2]>,
}

impl Form {
    /// The form in which `text` is `file` again, byte for byte. `None` if decoding has lost something.
    pub fn giving(file: &[u8], text: &[u8]) -> Option<Self> {
        type ToBytes = fn(u16) -> [u8; 2];
        let units: [Option<ToBytes>; 3] = [None, Some(u16::to_le_bytes), Some(u16::to_be_bytes)];
        let mut forms = units
            .into_iter()
            .flat_map(|unit| ["", MARK].map(|mark| Self { mark, unit }));
        forms.find(|form| form.encode(text).as_deref() == Some(file))
    }

    pub fn encode(self, text: &[u8]) -> Option<Vec<u8>> {
        let marked = [self.mark.as_bytes(), text].concat();
        match self.unit {
            Some(unit) => Some(
                std::str::from_utf8(&marked)
                    .ok()?
                    .encode_utf16()
                    .flat_map(unit)
                    .collect(),
            ),
            None => Some(marked),
        }
    }
}
