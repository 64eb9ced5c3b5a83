//! O1 to O4 on whole programs: the litmus corpus, and random ones that an independent model judges.

use super::support::*;
use crate::{
    concurrent::{Mode, check_programs},
    litmus::suite::{ALL_GATINGS, Tested},
};

// `tests/litmus.rs` runs the first two on many more seeds.
register! {
    o1_o4_every_litmus_case_has_its_stated_outcome [unseeded, long];
    o1_o4_random_programs_agree_with_the_model [unseeded, long];
    o1_concurrent_programs_agree_with_the_model [long];
    o3_concurrent_programs_with_every_wait_get_no_race [strict, long];
    o3_concurrent_programs_get_a_race_for_each_wait_left_out [strict, long];
}

fn o1_o4_every_litmus_case_has_its_stated_outcome<B: Backend>(rig: &Rig<B>) -> Verdict {
    Tested { open: &|| rig.open_backend(0), add_bodies: rig.add_bodies() }.check_corpus();
    Ok(())
}

fn o1_o4_random_programs_agree_with_the_model<B: Backend>(rig: &Rig<B>) -> Verdict {
    Tested { open: &|| rig.open_backend(0), add_bodies: rig.add_bodies() }.check_random_programs(128, ALL_GATINGS);
    Ok(())
}

fn o1_concurrent_programs_agree_with_the_model<B: Backend>(rig: &Rig<B>) -> Verdict {
    check_programs(rig, Mode::Auto, 16);
    Ok(())
}

fn o3_concurrent_programs_with_every_wait_get_no_race<B: Backend>(rig: &Rig<B>) -> Verdict {
    check_programs(rig, Mode::Strict, 16);
    Ok(())
}

fn o3_concurrent_programs_get_a_race_for_each_wait_left_out<B: Backend>(rig: &Rig<B>) -> Verdict {
    check_programs(rig, Mode::Careless, 16);
    Ok(())
}
