//! A timeline as a picture. Its size is bounded by its pixels, however long the trace is.

mod axis;
mod legend;
mod text;

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use self::{
    axis::Axis,
    legend::Legend,
    text::{Text, counted, rounded},
};
use super::tracks::{Bar, Track, Tracks};
use crate::Trace;

// In pixels.
const WIDTH: f64 = 880.0;
const PADDING: f64 = 20.0;
const HEADING: f64 = 70.0;
const ROW: f64 = 46.0;
const BAR: f64 = 26.0;
const LINE: f64 = 22.0;
const WIDEST_NAME: f64 = 150.0;
const WIDEST_TOOLTIP: f64 = 1400.0;
/// Narrower bars share columns of this width.
const COLUMN: f64 = 2.0;

const MOST_TRACKS: usize = 32;
const MOST_ARROWS: usize = 200;

/// Writes `trace` as an SVG picture with a light and a dark theme. It buffers on its own.
///
/// Operations too short to tell apart merge. The picture shows at most 32 queues or lanes and 200 waits, and says
/// what it left out; [`write_chrome_json`](super::write_chrome_json) leaves out nothing.
pub fn write_svg(trace: &Trace, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    Picture::of(trace, &Tracks::of(trace)).write(&mut out)?;
    out.flush()
}

struct Picture<'a> {
    trace: &'a Trace,
    all: &'a Tracks<'a>,
    shown: &'a [Track<'a>],
    arrows: Vec<(&'a Bar<'a>, &'a Bar<'a>)>,
    axis: Axis,
    legend: Legend<'a>,
}

impl<'a> Picture<'a> {
    fn of(trace: &'a Trace, all: &'a Tracks<'a>) -> Self {
        let shown = &all.tracks[..all.tracks.len().min(MOST_TRACKS)];
        let visible = || all.waits().filter(|(from, to)| from.track.max(to.track) < shown.len());
        let arrows = visible().step_by(visible().count().div_ceil(MOST_ARROWS).max(1)).collect();
        let names = shown.iter().map(|track| name_of(track).width()).fold(62.0, f64::max);
        let axis = Axis { left: PADDING + names + 12.0, right: WIDTH - PADDING - 6.0, end: all.end() };
        Self { trace, all, shown, arrows, axis, legend: Legend::of(&all.bars) }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        // The legend wraps, and the height comes first in the file.
        let mut body = Vec::new();
        let height = if self.shown.is_empty() { HEADING } else { self.write_body(&mut body)? };
        let (device, summary) = (Text::within(&self.trace.device, WIDTH - 8.0 * PADDING), self.summary());
        let size = format!(r#"width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#);
        writeln!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">"#)?;
        writeln!(out, "<title>Timeline of {device}</title>\n{}", include_str!("style.xml").trim_end())?;
        writeln!(
            out,
            r#"<rect class="card" x=".5" y=".5" width="{}" height="{}" rx="8"/>"#,
            WIDTH - 1.0,
            height - 1.0
        )?;
        writeln!(out, r#"<text class="title" x="{PADDING}" y="31">{device}</text>"#)?;
        writeln!(out, r#"<text class="muted" x="{PADDING}" y="50">{summary}</text>"#)?;
        out.write_all(&body)?;
        writeln!(out, "</svg>")
    }

    /// Gives the picture's height.
    fn write_body(&self, out: &mut impl Write) -> io::Result<f64> {
        let Axis { left, right, .. } = self.axis;
        let bottom = top_of(self.shown.len()) - (ROW - BAR) + 8.0;
        for y in (0..self.shown.len()).map(top_of) {
            writeln!(out, r#"<rect class="lane" x="{left:.1}" y="{y}" width="{:.1}" height="{BAR}"/>"#, right - left)?;
        }
        for (x, label) in self.axis.ticks() {
            writeln!(out, r#"<path class="tick" d="M{x:.1} {}V{bottom}"/>"#, HEADING - 6.0)?;
            let y = bottom + 14.0;
            writeln!(out, r#"<text class="muted small" x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#)?;
        }
        for (row, track) in self.shown.iter().enumerate() {
            self.write_track(out, track, top_of(row))?;
        }
        self.arrows.iter().try_for_each(|(from, to)| self.write_arrow(out, from, to))?;
        Ok(self.write_legend(out, bottom + 2.0 * LINE)? + PADDING)
    }

    fn summary(&self) -> String {
        let some_of = |shown: usize, count: usize, noun| {
            let all = counted(count as u64, noun);
            if shown < count { format!("{all} ({shown} shown)") } else { all }
        };
        let mut parts = vec![counted(self.all.bars.len() as u64, "operation")];
        if !self.shown.is_empty() {
            let queues = |tracks: &[Track<'_>]| tracks.iter().filter(|track| track.is_first_of_queue()).count();
            let mut tracks = some_of(queues(self.shown), queues(&self.all.tracks), "queue");
            if queues(&self.all.tracks) < self.all.tracks.len() {
                tracks += &format!(" on {}", some_of(self.shown.len(), self.all.tracks.len(), "lane"));
            }
            parts.push(tracks);
            parts.push(some_of(self.arrows.len(), self.all.waits().count(), "wait"));
            parts.push(rounded(self.axis.end));
        }
        if self.trace.dropped > 0 {
            parts.push(counted(self.trace.dropped, "older operation") + " dropped");
        }
        parts.join(" · ")
    }

    fn write_track(&self, out: &mut impl Write, track: &Track<'_>, y: f64) -> io::Result<()> {
        let bars: Vec<_> = track.bars.iter().map(|bar| &self.all.bars[*bar]).collect();
        let busy = 100.0 * bars.iter().map(|bar| bar.duration()).sum::<Duration>().div_duration_f64(self.axis.end);
        writeln!(out, r#"<text x="{PADDING}" y="{}">{}</text>"#, y + 11.0, name_of(track))?;
        writeln!(out, r#"<text class="muted small" x="{PADDING}" y="{}">{busy:.0}% busy</text>"#, y + 25.0)?;
        if !track.is_first_of_queue() {
            // A rule in the margin joins it to the lane above.
            writeln!(out, r#"<path class="queue" d="M{} {}V{}"/>"#, PADDING - 8.0, y - ROW, y + BAR)?;
        }
        let column = |bar: &Bar<'_>| (self.width_of(bar) < COLUMN).then(|| (self.axis.x(bar.start) / COLUMN) as u32);
        for group in bars.chunk_by(|one, next| column(one).is_some() && column(one) == column(next)) {
            match (group, column(group[0])) {
                ([_, _, ..], Some(column)) => self.write_column(out, group, f64::from(column) * COLUMN, y)?,
                _ => self.write_bar(out, group[0], y)?,
            }
        }
        Ok(())
    }

    fn width_of(&self, bar: &Bar<'_>) -> f64 {
        self.axis.x(bar.end) - self.axis.x(bar.start)
    }

    fn write_bar(&self, out: &mut impl Write, bar: &Bar<'_>, y: f64) -> io::Result<()> {
        // A hairline parts neighbours of one colour.
        let (x, width, colour) = (self.axis.x(bar.start), (self.width_of(bar) - 0.8).max(0.8), self.legend.colour(bar));
        let name = Text::within(&bar.operation.name, WIDEST_TOOLTIP);
        let source = Text::within(&bar.operation.location.to_string(), WIDEST_TOOLTIP);
        write!(out, r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{BAR}" rx="2" fill="{colour}">"#)?;
        writeln!(out, "<title>{name}: {} at {source}</title></rect>", rounded(bar.operation.duration))?;
        if name.width() + 2.0 <= width {
            let (x, y) = (x + width / 2.0, y + BAR / 2.0 + 4.0);
            writeln!(out, r#"<text class="label" x="{x:.1}" y="{y}" text-anchor="middle">{name}</text>"#)?;
        }
        Ok(())
    }

    /// It has the colour of its longest bar, and is paler the less of it they fill.
    fn write_column(&self, out: &mut impl Write, bars: &[&Bar<'_>], x: f64, y: f64) -> io::Result<()> {
        let longest = bars.iter().max_by_key(|bar| bar.duration()).unwrap_or(&bars[0]);
        let opacity = (bars.iter().map(|bar| self.width_of(bar)).sum::<f64>() / COLUMN).clamp(0.35, 1.0);
        let colour = self.legend.colour(longest);
        writeln!(out, r#"<path d="M{x} {y}h{COLUMN}v{BAR}h-{COLUMN}z" fill="{colour}" fill-opacity="{opacity:.2}"/>"#)
    }

    /// From the end of one bar to the start of the other, between the edges that face each other.
    fn write_arrow(&self, out: &mut impl Write, from: &Bar<'_>, to: &Bar<'_>) -> io::Result<()> {
        let (x0, x1) = (self.axis.x(from.end) - 1.0, self.axis.x(to.start) + 1.0);
        let (y0, y1, bend) = if from.track < to.track {
            (top_of(from.track) + BAR, top_of(to.track), ROW - BAR)
        } else {
            (top_of(from.track), top_of(to.track) + BAR, BAR - ROW)
        };
        let (leaving, arriving) = (y0 + 0.6 * bend, y1 - 0.9 * bend);
        writeln!(out, r#"<path class="wait" d="M{x0:.1} {y0}C{x0:.1} {leaving} {x1:.1} {arriving} {x1:.1} {y1}"/>"#)
    }

    /// Gives the baseline of its last line.
    fn write_legend(&self, out: &mut impl Write, top: f64) -> io::Result<f64> {
        let (mut x, mut y) = (PADDING, top);
        let mut place = |width: f64| {
            if x + width > WIDTH - PADDING {
                (x, y) = (PADDING, y + LINE);
            }
            x += width;
            (x - width, y)
        };
        for entry in &self.legend.0 {
            let name = Text::within(entry.name, WIDEST_NAME);
            let share = Text::within(&format!("×{}, {}", entry.count, rounded(entry.total)), WIDEST_NAME);
            let (x, y) = place(name.width() + share.width() + 36.0);
            writeln!(
                out,
                r#"<rect x="{x:.1}" y="{}" width="11" height="11" rx="2" fill="{}"/>"#,
                y - 10.0,
                entry.colour
            )?;
            writeln!(out, r#"<text x="{:.1}" y="{y}">{name} <tspan class="muted">{share}</tspan></text>"#, x + 16.0)?;
        }
        if !self.arrows.is_empty() {
            let (x, y) = place(50.0);
            writeln!(out, r#"<path class="sample" d="M{x:.1} {}h16"/>"#, y - 4.0)?;
            writeln!(out, r#"<text x="{:.1}" y="{y}">wait</text>"#, x + 21.0)?;
        }
        Ok(y)
    }
}

fn name_of(track: &Track<'_>) -> Text {
    Text::within(track.queue, WIDEST_NAME).followed_by(&track.lane_suffix())
}

fn top_of(track: usize) -> f64 {
    HEADING + ROW * track as f64
}
