//! The time axis.

use std::time::Duration;

use super::text::unit_of;

const MOST_STEPS: f64 = 10.0;

/// Maps the times up to `end` onto the pixels from `left` to `right`.
pub(super) struct Axis {
    pub(super) left: f64,
    pub(super) right: f64,
    pub(super) end: Duration,
}

impl Axis {
    pub(super) fn x(&self, time: Duration) -> f64 {
        self.left + (self.right - self.left) * time.div_duration_f64(self.end)
    }

    /// The pixel and the label of each tick. They are 1, 2 or 5 times a power of ten apart.
    pub(super) fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let (unit, length) = unit_of(self.end);
        let span = self.end.as_secs_f64() / length;
        let power = 10_f64.powf((span / MOST_STEPS).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| span / step <= MOST_STEPS).unwrap_or(10.0 * power);
        let decimals = usize::from(step < 1.0);
        (0..=(span / step) as u32).map(move |tick| {
            let value = f64::from(tick) * step;
            let label = if tick == 0 { "0".to_owned() } else { format!("{value:.decimals$} {unit}") };
            (self.left + (self.right - self.left) * value / span, label)
        })
    }
}
