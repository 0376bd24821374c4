//! How long a build should take, and how a running one keeps up with that.

use std::time::Duration;

use super::project::Project;
use super::recipe::Recipe;

/// Each further target compiles the GPU code again, which is about this share of the work.
const SHARE_OF_A_TARGET: f64 = 0.35;
/// Progress gets a line for each tenth of the work, unless the last line is more recent than this.
const QUIET: Duration = Duration::from_secs(60);

/// The minutes of compiling, with this many files at once.
pub(super) fn minutes(recipe: &Recipe, project: &Project, targets: usize, jobs: usize) -> u64 {
    let seconds_a_file = recipe.seconds_per_file as f64;
    // torch's headers take most of the time of either kind of file.
    let share_of_a_host_file = if project.is_built_against_torch() {
        1.0
    } else {
        1.0 / 3.0
    };
    let by_files = (project.cuda_files as f64 * seconds_a_file
        + project.host_files as f64 * seconds_a_file * share_of_a_host_file)
        / 60.0;
    let core_minutes = recipe
        .core_minutes
        .map_or(by_files, |minutes| minutes as f64);
    let files = if recipe.core_minutes.is_some() {
        usize::MAX
    } else {
        project.cuda_files + project.host_files
    };
    let for_all_targets =
        core_minutes * (1.0 + SHARE_OF_A_TARGET * targets.saturating_sub(1) as f64);
    (for_all_targets / jobs.min(files).max(1) as f64)
        .ceil()
        .max(1.0) as u64
}

/// "12 minutes", or "2.5 hours".
pub fn in_words(minutes: u64) -> String {
    match minutes {
        ..=1 => "a minute".to_owned(),
        2..=100 => format!("{minutes} minutes"),
        _ => format!("{} hours", (minutes as f64 / 30.0).round() / 2.0),
    }
}

/// Words the progress of one compilation.
pub(super) struct Pace {
    planned_minutes: Option<u64>,
    /// The tenth of the work, and the time, of the last line.
    last: (u64, Duration),
}

impl Pace {
    pub fn new(planned_minutes: Option<u64>) -> Self {
        Self {
            planned_minutes,
            last: (0, Duration::ZERO),
        }
    }

    /// A line, if one is due.
    pub fn news(&mut self, done: u64, total: u64, elapsed: Duration) -> Option<String> {
        let tenth = done.saturating_mul(10).checked_div(total)?;
        let planned = self.planned_minutes?;
        // A build may count several times, first to a small total.
        if tenth == self.last.0 || !(1..10).contains(&tenth) || elapsed < self.last.1 + QUIET {
            return None;
        }
        self.last = (tenth, elapsed);
        let spent = elapsed.as_secs() / 60;
        let left =
            (elapsed.as_secs_f64() / 60.0 * (total - done) as f64 / done as f64).ceil() as u64;
        Some(format!(
            "{done} of {total} after {}, with {} to go at this pace (planned: {} in all)",
            in_words(spent),
            in_words(left),
            in_words(planned)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_told_against_the_plan_and_not_too_often() {
        let mut pace = Pace::new(Some(150));
        let minutes = |minutes: u64| Duration::from_secs(60 * minutes);
        assert_eq!(pace.news(3, 4, Duration::from_secs(5)), None);
        assert_eq!(
            pace.news(250, 1000, minutes(20)).unwrap(),
            "250 of 1000 after 20 minutes, with 60 minutes to go at this pace (planned: 2.5 hours in all)"
        );
        assert_eq!(pace.news(260, 1000, minutes(25)), None);
        assert!(pace.news(300, 1000, minutes(30)).is_some());
        assert_eq!(pace.news(7, 0, minutes(40)), None);
    }
}
