//! `CUDA_VISIBLE_DEVICES`, which NVML and nvidia-smi ignore.

use super::{Card, nvidia};
use crate::Gpu;
use crate::files::variable;

/// The GPUs that a CUDA program sees, and those that it does not.
pub(super) fn split(cards: Vec<Card>, setting: Option<String>) -> (Vec<Gpu>, Vec<Gpu>) {
    let Some(setting) = setting else {
        return (cards.into_iter().map(|card| card.gpu).collect(), Vec::new());
    };
    // CUDA numbers mixed GPUs fastest first, by a rule of its own, so the driver is asked where it can be.
    let mixed = cards.iter().any(|card| card.gpu.cc != cards[0].gpu.cc);
    let ask = mixed && variable("CUDA_DEVICE_ORDER").as_deref() != Some("PCI_BUS_ID");
    let chosen = match ask.then(|| super::patiently(nvidia::driver_api)) {
        Some(Ok(Some(seen))) => seen.cards.iter().fold(Vec::new(), |mut chosen, seen| {
            chosen.extend(
                (0..cards.len())
                    .find(|index| cards[*index].gpu.cc == seen.gpu.cc && !chosen.contains(index)),
            );
            chosen
        }),
        _ => select(&cards, &setting),
    };
    let hidden = (0..cards.len())
        .filter(|index| !chosen.contains(index))
        .map(|index| cards[index].gpu.clone())
        .collect();
    (
        chosen
            .iter()
            .map(|&index| cards[index].gpu.clone())
            .collect(),
        hidden,
    )
}

/// The list ends at its first invalid entry.
fn select(cards: &[Card], setting: &str) -> Vec<usize> {
    let mut chosen = Vec::new();
    for entry in setting.split(',').map(str::trim) {
        let uuid = entry
            .strip_prefix("MIG-")
            .unwrap_or(entry)
            .split('/')
            .next()
            .unwrap_or(entry);
        let by_uuid: Vec<_> = (0..cards.len())
            .filter(|&index| uuid.starts_with("GPU-") && cards[index].uuid.starts_with(uuid))
            .collect();
        // The driver reads the digits that an entry starts with, so 0-1 is 0.
        let digits = &entry[..entry.bytes().take_while(u8::is_ascii_digit).count()];
        match (digits.parse::<usize>(), &by_uuid[..]) {
            (Ok(index), _) if chosen.contains(&index) => return Vec::new(),
            (Ok(index), _) | (_, &[index]) if index < cards.len() && !chosen.contains(&index) => {
                chosen.push(index)
            }
            // A MIG slice's own id does not name its parent, so any card may be meant.
            _ if entry.starts_with("MIG-") && !uuid.starts_with("GPU-") => {
                return (0..cards.len()).collect();
            }
            _ => break,
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_as_cuda_reads_them() {
        let cards =
            ["GPU-aa11", "GPU-ab22", "GPU-cc33"].map(|uuid| Card::new("A100", None, None, uuid));
        for (setting, expected) in [
            ("", vec![]),
            ("2, 0", vec![2, 0]),
            ("0,2,-1,1", vec![0, 2]),
            ("3", vec![]),
            ("0-1", vec![0]),
            ("0,0", vec![]),
            ("GPU-c,GPU-ab", vec![2, 1]),
            ("GPU-a", vec![]),
            ("MIG-GPU-cc33/1/0", vec![2]),
            ("MIG-0f0f", vec![0, 1, 2]),
        ] {
            assert_eq!(select(&cards, setting), expected, "{setting}");
        }
    }
}
