//! Finding the memory that a faulty access was aimed at.

use std::ops::Range;

use super::{global::reach, lane_by_lane::LaneAccess};
use crate::{
    Check, MemoryAccess, Problem, Space,
    address::{LOCAL_WINDOW, PARAMETERS_START, SHARED_WINDOW, STACK_START},
    machine::{
        executor::Executor,
        fault::{Fault, Outcome},
        races::Record,
    },
    observation::MemoryMap,
    registers::lanes,
};

/// An access that is further than this from memory that its address does not seem to come from is not said to be aimed at it.
const NEAR: u64 = 1 << 20;
/// An access this close to a variable is not there by chance.
const ADJACENT: u64 = 64;
const NEAR_WINDOW: u32 = 0x80;

struct Candidate {
    name: String,
    addresses: Range<u64>,
    argument: Option<usize>,
    /// `None` if it has no type.
    element: Option<u64>,
}

impl Candidate {
    fn untyped(name: String, addresses: Range<u64>) -> Self {
        Self { name, addresses, argument: None, element: None }
    }

    /// Zero within it. Kernels run far past an end, but seldom start more than a few elements early.
    fn distance(&self, address: u64) -> u64 {
        let Range { start, end } = self.addresses;
        if address < start {
            (start - address).saturating_pow(2).div_ceil(16)
        } else {
            address.saturating_add(1).saturating_sub(end)
        }
    }
}

/// The last part of a C++ name, as `tile` is of a variable in a function. Any other name is kept.
fn unmangled(name: &str) -> &str {
    let part = |(end, _): (usize, &str)| {
        let digits = name[..end].trim_end_matches(|letter: char| letter.is_ascii_digit()).len()..end + 1;
        let (part, rest) = name[end + 1..].split_at_checked(name[digits].parse().ok()?)?;
        let is_suffix = rest.is_empty()
            || rest == "E"
            || rest.strip_prefix('_').is_some_and(|number| number.parse::<u32>().is_ok());
        (is_suffix && part.starts_with(|letter: char| !letter.is_ascii_digit())).then_some(part)
    };
    let digits = name.rmatch_indices(|letter: char| letter.is_ascii_digit());
    name.starts_with("_Z").then(|| digits.take(64).find_map(part)).flatten().unwrap_or(name)
}

impl Executor<'_, '_> {
    /// `address` is that of the first byte that is at fault.
    #[cold]
    pub(super) fn memory_fault(&self, problem: Problem, at: LaneAccess<'_>, address: u64) -> Box<Fault> {
        // An index of 32 bits that has wrapped takes a generic address a little way out of its window.
        let near = |window: u32| ((address >> 32) as u32).wrapping_sub(window) < NEAR_WINDOW;
        let (at, address) = match at.space {
            Space::Global if near(SHARED_WINDOW) => (LaneAccess { space: Space::Shared, ..at }, address & 0xFFFF_FFFF),
            Space::Global if near(LOCAL_WINDOW) => (LaneAccess { space: Space::Local, ..at }, address & 0xFFFF_FFFF),
            _ => (at, address),
        };
        let (bytes, aimed_at) = (at.access.bytes, self.aimed_at(at, address));
        let element_bytes = aimed_at
            .as_ref()
            .and_then(|memory| memory.element)
            .unwrap_or(at.access.element_bytes.into())
            .clamp(1, i64::MAX as u64);
        let Range { start, end } = aimed_at.as_ref().map_or(0..0, |memory| memory.addresses.clone());
        // Other addresses have 32 bits, and so wrap sooner.
        let offset = if at.space == Space::Global {
            address.wrapping_sub(start) as i64
        } else {
            (address.wrapping_sub(start) as i32).into()
        };
        let access = MemoryAccess {
            kind: at.kind,
            space: at.space,
            address: at.address,
            bytes,
            argument: aimed_at.as_ref().and_then(|memory| memory.argument),
            name: aimed_at.map(|memory| memory.name),
            element: offset.div_euclid(element_bytes as i64),
            len: (end - start) / element_bytes,
            element_bytes,
        };
        Box::new(Fault { access: Some(access), ..*Fault::new(problem, at.lane) })
    }

    #[cold]
    pub(super) fn found_race(&self, at: LaneAccess<'_>, record: Record) -> Outcome {
        let check = if at.space == Space::Shared { Check::SharedRace } else { Check::GlobalRace };
        self.found(check, || self.race_fault(at, record))
    }

    fn race_fault(&self, at: LaneAccess<'_>, record: Record) -> Box<Fault> {
        let (earlier, block) =
            (record.kind(), if at.space == Space::Shared { self.block.index } else { record.block.into() });
        let problem =
            if at.space == Space::Shared { Problem::SharedRace { earlier } } else { Problem::GlobalRace { earlier } };
        let other = Some(self.grid.thread_at(block, record.thread(), record.pc, record.pc));
        Box::new(Fault { other, ..*self.memory_fault(problem, at, at.address) })
    }

    fn aimed_at(&self, at: LaneAccess<'_>, address: u64) -> Option<Candidate> {
        let whole =
            |name: &str, start: u32, end: u32| Some(Candidate::untyped(name.to_owned(), start.into()..end.into()));
        match at.space {
            // A null pointer is aimed at nothing, but an empty slice has a low address too.
            Space::Global if address < NEAR => {
                self.global_aimed_at(at, address).filter(|memory| memory.addresses.start <= address)
            }
            Space::Global => self.global_aimed_at(at, address),
            Space::Shared => {
                self.shared_candidates().min_by_key(|memory| memory.distance((address as i32).max(0) as u64))
            }
            Space::Parameter if (address as i32) >= 0 => {
                whole("its parameters", PARAMETERS_START, PARAMETERS_START + 4 * self.grid.parameters.len() as u32)
            }
            _ => whole("its local memory", STACK_START, self.group.frame.stack_top),
        }
    }

    fn shared_candidates(&self) -> impl Iterator<Item = Candidate> {
        let (program, dynamic) = (self.grid.program, &self.grid.dynamic_shared);
        let fixed = program.shared_variables.iter().map(|variable| (&variable.name, &variable.addresses));
        fixed.chain(program.dynamic_shared.iter().map(move |(name, _)| (name, dynamic))).map(|(name, addresses)| {
            Candidate::untyped(format!("shared {:?}", unmangled(name)), addresses.start.into()..addresses.end.into())
        })
    }

    /// Memory that an argument from which the address seems to come points into; or else whatever is nearest.
    fn global_aimed_at(&self, at: LaneAccess<'_>, address: u64) -> Option<Candidate> {
        let regions = self.grid.global.regions().map(|region| Candidate {
            name: region.name.to_owned(),
            addresses: region.address..region.address.saturating_add(reach(region)),
            argument: region.argument,
            element: Some(region.element),
        });
        let module = &self.grid.kernel.module;
        let variables = module.variables.all.iter().map(|variable| {
            let name = unmangled(&module.outline.variables[variable.index].name);
            Candidate::untyped(format!("{name:?}"), variable.addresses.clone())
        });
        let indices =
            lanes(at.access.sources as u32).chain(lanes((at.access.sources >> 32) as u32).map(|index| index + 32));
        let words = indices.filter_map(|index| self.grid.parameters.get(2 * index..2 * index + 2));
        let pointers: Vec<_> = words.map(|words| u64::from(words[1]) << 32 | u64::from(words[0])).collect();
        let near = |map: &dyn MemoryMap| pointers.iter().chain([&address]).flat_map(|at| map.named_near(*at)).collect();
        let mapped: Vec<_> = self.grid.global.map.map(near).unwrap_or_default();
        let mapped = mapped.into_iter().map(|(name, addresses)| Candidate::untyped(name, addresses));
        let rank = |memory: &Candidate| {
            let is_source =
                pointers.iter().any(|pointer| *pointer == memory.addresses.start || memory.addresses.contains(pointer));
            (memory.distance(address) != 0, !is_source, memory.distance(address))
        };
        // Variables lie in the host's heap, so a pointer to that is often near one by chance.
        let is_by_chance = |variable: &Candidate| {
            let distance = variable.distance(address);
            distance > ADJACENT && pointers.iter().any(|pointer| pointer.abs_diff(address) < distance)
        };
        regions
            .chain(variables.filter(|variable| !is_by_chance(variable)))
            .chain(mapped)
            .min_by_key(rank)
            .filter(|memory| matches!(rank(memory), (_, false, _) | (.., ..=NEAR)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_called_by_the_last_part_of_its_name() {
        let names = [
            ("_ZZ6reduceE4tile", "tile"),
            ("_ZZ1kE2st_0", "st"),
            ("_ZZ4scanIfLi256EEvPT_E12partial_sum2", "partial_sum2"),
            ("_ZN3ops5tableE", "table"),
            ("plain1x", "plain1x"),
            ("_Z9", "_Z9"),
        ];
        names.into_iter().for_each(|(name, expected)| assert_eq!(unmangled(name), expected));
    }
}
