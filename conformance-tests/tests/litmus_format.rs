//! What the litmus parser accepts, and what it says about the rest.

use conformance_tests::litmus::{Expected, LARGEST_FILE, Outcome, Program, corpus};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::TestRunner};

/// Seven lines, so the line under test is the eighth.
const PRELUDE: &str = "stream a\nevent e\ngate g\ndevice x 8\ndevice y 4\npinned p 8\npinned q 8\n";

fn parse(text: &str) -> Program {
    Program::parse(text).unwrap()
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, line: usize, problem: &str) {
    let error = Program::parse(bytes).unwrap_err();
    assert!(error.line == line && error.problem.contains(problem), "{error}, not line {line}: {problem}");
}

#[track_caller]
fn assert_each_refused(cases: &[(&str, &str)]) {
    for (lines, problem) in cases {
        assert_refused(format!("{PRELUDE}{lines}\nstream never-reached"), 7 + lines.lines().count(), problem);
    }
}

#[test]
fn spelling_and_line_ends_make_no_difference() {
    let plain = "stream a blocking priority -1\n\ndevice x 8\ndefault: fill x[2..6] 7\nhost: sync all\n";
    let others = [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace('\n', "# größer: [\n\t  "),
        plain.replace(' ', " \t\u{a0}"),
        plain.trim_end().to_owned(),
        "STREAM a Priority -1 BLOCKING\n#! x\nDevice x 08\nDEFAULT:FILL x [ 2 .. 6 ] 7\nHost : Sync ALL".to_owned(),
    ];
    for other in others {
        assert_eq!(parse(&other), parse(plain), "{other:?}");
    }
    assert!(parse("").lines().is_empty());
}

#[test]
fn names_are_case_sensitive_and_may_be_keywords() {
    let text = "stream stream\nstream blocking\nstream priority blocking priority 1\nevent host\ndevice all 1\n\
        device x 1\ndevice X 1\nstream: add x[0..1] X[0..1]\nblocking: after priority stream\nhost: sync host\n\
        host: drop all\nstream größe_2-b\n";
    assert_eq!(parse(text).to_string(), text);
}

#[test]
fn a_dropped_name_can_be_declared_again() {
    assert_eq!(parse("device x 1\nhost: drop x\nstream x\nx: delay 1").lines().len(), 4);
}

#[test]
fn bad_syntax_is_refused() {
    assert_each_refused(&[
        ("strem b", r#"unknown statement "strem""#),
        ("a fill x 1", r#"unknown statement "a""#),
        (": fill x 1", r#"found ":""#),
        ("a:", "expected an operation, found the end of the line"),
        ("a: open g", "a stream can alloc"),
        ("host: copy x p", "the host can open"),
        ("a: fill x", "expected a value"),
        ("a: fill x 1 2", r#"expected the end of the line, found "2""#),
        ("a: after", "expected a stream"),
        ("stream", "expected a name"),
        ("stream b,c", "is not a name"),
        ("stream b\0", r#""b\0" is not a name"#),
        ("stream b blocking blocking", "at most once"),
        ("stream b priority 1 priority 2", "at most once"),
        ("stream b priority", "expected a priority"),
        ("a: fill x[2] 1", r#"expected "..""#),
        ("a: fill x[2..] 1", "expected the range's end"),
        ("a: fill x[2..4 1", r#"expected "]""#),
        ("a: fill x[2..=4] 1", r#"found "=4""#),
    ]);
}

#[test]
fn bad_names_are_refused() {
    assert_each_refused(&[
        ("b: delay 1", r#"unknown name "b""#),
        ("a: fill X 1", r#"unknown name "X""#),
        ("a: after a b", r#"unknown name "b""#),
        ("host: poll all", r#"unknown name "all""#),
        ("event x", "already declared on line 4"),
        ("a: alloc a 1", "already declared on line 1"),
        ("stream Default", "reserved"),
        ("stream host", "reserved"),
        ("event all", "reserved"),
        ("host: drop x\na: fill x 1", "dropped on line 8"),
        ("host: drop a\na: delay 1", "dropped on line 8"),
        ("host: drop e\nhost: drop e", "dropped on line 8"),
        ("host: drop default", "cannot be dropped"),
    ]);
}

#[test]
fn things_of_the_wrong_kind_are_refused() {
    assert_each_refused(&[
        ("e: delay 1", r#"expected a stream, but "e" is an event"#),
        ("a: wait a", "is a stream"),
        ("a: hold e", "expected a gate"),
        ("a: fill p 1", "is a pinned buffer"),
        ("a: add p x", "is a pinned buffer"),
        ("host: fill x 1", "is a device buffer"),
        ("host: expect x 1", "is a device buffer"),
        ("host: sync g", "is a gate"),
        ("host: drop g", "is a gate"),
        ("a: copy p q", "both pinned"),
        ("a: copy x[0..4] x[4..8]", "different buffers"),
        ("a: add x[0..0] x[0..0]", "different buffers"),
    ]);
}

#[test]
fn bad_numbers_and_ranges_are_refused() {
    assert_each_refused(&[
        ("a: fill x 4294967296", "from 0 to 4294967295"),
        ("a: fill x -1", r#"found "-1""#),
        ("a: fill x 1.5", r#"found "1.5""#),
        ("a: delay 4294967296", "expected microseconds"),
        ("stream b priority 2147483648", "expected a priority"),
        ("device z 1073741825", "from 0 to 1073741824"),
        ("pinned z 18446744073709551616", "expected a length"),
        ("a: fill x[6..2] 1", "reversed"),
        ("a: fill x[0..9] 1", "out of bounds"),
        ("a: fill x[9..9] 1", "out of bounds"),
        ("a: copy x y", "the source has 8 elements, the target 4"),
        ("a: add x[0..3] y", "unequal lengths"),
    ]);
}

#[test]
fn other_encodings_are_refused() {
    assert_refused(b"stream a\r\n# gr\xf6\xdfer\r\n", 2, "not UTF-8");
    assert_refused(b"\xff\xfes\0t\0", 1, "not UTF-8");
}

#[test]
fn the_size_limit_is_exact() {
    let mut text = "#".repeat(LARGEST_FILE);
    assert!(parse(&text).lines().is_empty());
    text.push('#');
    assert_refused(text, 1, "16 MiB");
}

#[test]
fn a_message_quotes_only_the_start_of_a_long_word() {
    assert!(Program::parse("é".repeat(10_000)).unwrap_err().problem.len() < 300);
}

#[test]
fn a_damaged_file_parses_or_gets_one_of_its_line_numbers() {
    let texts: Vec<_> = corpus::cases().iter().map(|case| case.program.to_string()).collect();
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(&b" \n:[].#-019abxp"[..])];
    let damage = (proptest::sample::select(texts), vec((any::<Index>(), byte), 1..4));
    let result = TestRunner::deterministic().run(&damage, |(text, changes)| {
        let mut bytes = text.into_bytes();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        match Program::parse(&bytes) {
            Ok(program) => prop_assert_eq!(parse(&program.to_string()), program),
            Err(error) => {
                prop_assert!((1..=bytes.split(|byte| b"\r\n".contains(byte)).count()).contains(&error.line));
            }
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_stated_outcome_admits_only_what_it_says() {
    let admits = |stated, outcome| Expected::parse(stated).unwrap().admits(outcome);
    let race = |earlier, refused| Outcome::Race { earlier, refused };
    assert!(admits("ok waits<=1", Outcome::Ok { waits: 0 }) && !admits("ok waits<=1", Outcome::Ok { waits: 2 }));
    assert!(admits("ok waits=1", Outcome::Ok { waits: 1 }) && !admits("ok waits=1", Outcome::Ok { waits: 0 }));
    assert!(admits("race 7|9 12", race(7, 12)) && admits("race 7|9 12", race(9, 12)));
    assert!(!admits("race 7|9 12", race(8, 12)) && !admits("race 7|9 12", race(7, 11)));
    assert!(admits("wrong 3", Outcome::Wrong(3)) && !admits("wrong 3", Outcome::Stuck(3)));
    assert_eq!(Expected::parse("ok"), None);
}
