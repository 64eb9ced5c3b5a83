//! O1 to O4 on whole programs: the litmus corpus, and random ones that an independent model judges.

use super::support::*;
use crate::litmus::suite::{ALL_GATINGS, Tested};

// `tests/litmus.rs` runs these on many more seeds.
register! {
    o1_o4_every_litmus_case_has_its_stated_outcome [unseeded, long];
    o1_o4_random_programs_agree_with_the_model [unseeded, long];
}

fn o1_o4_every_litmus_case_has_its_stated_outcome<B: Backend>(rig: &Rig<B>) -> Verdict {
    Tested { open: &|| rig.open_backend(0), add_bodies: rig.add_bodies() }.check_corpus();
    Ok(())
}

fn o1_o4_random_programs_agree_with_the_model<B: Backend>(rig: &Rig<B>) -> Verdict {
    Tested { open: &|| rig.open_backend(0), add_bodies: rig.add_bodies() }.check_random_programs(128, ALL_GATINGS);
    Ok(())
}
