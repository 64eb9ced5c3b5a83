//! O1 to O4, B1 and B3 on whole programs: the litmus corpus, and random ones that an independent model judges.

use super::support::*;
use crate::{
    concurrent::{Batches, Mode, check_programs},
    litmus::suite::{ALL_GATINGS, Tested},
};

// `tests/litmus.rs` runs the corpus and the random programs on many more seeds.
register! {
    o1_o4_every_litmus_case_has_its_stated_outcome [unseeded, long];
    o1_o4_random_programs_agree_with_the_model [unseeded, long];
    o1_concurrent_programs_agree_with_the_model [long];
    o3_concurrent_programs_with_every_wait_get_no_race [strict, long];
    o3_concurrent_programs_get_a_race_for_each_wait_left_out [strict, long];
    b1_every_litmus_case_has_its_stated_outcome_inside_batches [unseeded, long];
    b1_b3_random_programs_with_batches_agree_with_the_model [unseeded, long];
    b1_b3_concurrent_programs_with_batches_agree_with_the_model [long];
    b1_b3_concurrent_programs_with_batches_get_a_race_for_each_wait_left_out_and_no_other [strict, long];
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
    check_programs(rig, Mode::Auto, Batches::None, 16);
    Ok(())
}

fn o3_concurrent_programs_with_every_wait_get_no_race<B: Backend>(rig: &Rig<B>) -> Verdict {
    check_programs(rig, Mode::Strict, Batches::None, 16);
    Ok(())
}

fn o3_concurrent_programs_get_a_race_for_each_wait_left_out<B: Backend>(rig: &Rig<B>) -> Verdict {
    check_programs(rig, Mode::Careless, Batches::None, 16);
    Ok(())
}

fn b1_every_litmus_case_has_its_stated_outcome_inside_batches<B: Backend>(rig: &Rig<B>) -> Verdict {
    Tested { open: &|| rig.open_backend(0), add_bodies: rig.add_bodies() }.check_corpus_in_batches();
    Ok(())
}

fn b1_b3_random_programs_with_batches_agree_with_the_model<B: Backend>(rig: &Rig<B>) -> Verdict {
    Tested { open: &|| rig.open_backend(0), add_bodies: rig.add_bodies() }.check_batched_programs(64, ALL_GATINGS);
    Ok(())
}

fn check_batched_programs<B: Backend>(rig: &Rig<B>, mode: Mode) -> Verdict {
    check_programs(rig, mode, Batches::Repeated, 6);
    let counters = rig.counters();
    assert!(counters.batch_hits > 0 && counters.batch_patches > 0, "no cached graph was patched: {counters:?}");
    Ok(())
}

fn b1_b3_concurrent_programs_with_batches_agree_with_the_model<B: Backend>(rig: &Rig<B>) -> Verdict {
    check_batched_programs(rig, Mode::Auto)
}

fn b1_b3_concurrent_programs_with_batches_get_a_race_for_each_wait_left_out_and_no_other<B: Backend>(
    rig: &Rig<B>,
) -> Verdict {
    check_batched_programs(rig, Mode::Careless)
}
