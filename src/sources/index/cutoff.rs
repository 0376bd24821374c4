//! The moment that a setting such as uv's `exclude-newer` stands for.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::error::{Error, Result};

/// Reads a time, a day, which counts whole, or an age such as `7 days`. `false` lifts the limit.
pub(crate) fn parse(text: &str) -> Result<Option<Timestamp>> {
    let text = text.trim();
    if text == "false" {
        return Ok(None);
    }
    let end_of_day = || {
        text.parse::<Date>()?
            .tomorrow()?
            .to_zoned_datetime(TimeZone::UTC)
    };
    let ago = || {
        Timestamp::now()
            .to_zoned_datetime(TimeZone::UTC)
            .checked_sub(text.parse::<Span>()?.abs())
    };
    let moment = text
        .parse()
        .or_else(|_| end_of_day().or_else(|_| ago()).map(|time| time.timestamp()));
    moment.map(Some).map_err(|_| {
        Error::new(format!(
            "the installer's limit on upload times, \"{text}\", is no time, day or age"
        ))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_day_counts_whole(year in 2000..2100, month in 1..13, day in 1..29, days in 1..400i64) {
            let date = format!("{year}-{month:02}-{day:02}");
            let last_second = parse(&format!("{date}T23:59:59Z")).unwrap().unwrap();
            prop_assert_eq!(parse(&date).unwrap().unwrap().as_second(), last_second.as_second() + 1);
            let then = parse(&format!("{days} days")).unwrap().unwrap();
            prop_assert_eq!((Timestamp::now().as_second() - then.as_second()) / 86_400, days);
        }
    }
}
