//! O1 to O4 on whole programs: the litmus corpus, and random ones that an independent model judges.

use super::support::*;
use crate::litmus::suite;

// `tests/litmus.rs` runs these on many more seeds.
register! {
    o1_o4_every_litmus_case_has_its_stated_outcome [unseeded, long];
    o1_o4_random_programs_agree_with_the_model [unseeded, long];
}

fn o1_o4_every_litmus_case_has_its_stated_outcome<B: Backend>(rig: &Rig<B>) -> Verdict {
    suite::check_corpus(&|| rig.open_backend(0));
    Ok(())
}

fn o1_o4_random_programs_agree_with_the_model<B: Backend>(rig: &Rig<B>) -> Verdict {
    suite::check_random_programs(&|| rig.open_backend(0), 128);
    Ok(())
}
