//! The entry points that a PTX file declares, and the sizes of their parameters.

use std::collections::HashMap;

/// The size of each parameter, for each `.entry`. It is `None` where the list has a form that is not known here.
///
/// It does not check the PTX. That is left to whatever compiles it.
pub(crate) fn ptx_entries(ptx: &str) -> HashMap<String, Option<Vec<usize>>> {
    let (mut entries, mut rest) = (HashMap::new(), ptx);
    // Nearly all of a file is instructions, which this passes over without splitting them into tokens.
    while let Some(at) = find_comment_string_or_entry(rest) {
        let mut tokens = Tokens(&rest[at..]);
        if !tokens.skip_comment() && tokens.next() == Some(".entry") {
            entries.extend(tokens.next().map(|name| (name.to_owned(), parameter_sizes(&mut tokens))));
        }
        rest = tokens.0;
    }
    entries
}

fn find_comment_string_or_entry(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    (0..bytes.len())
        .find(|&at| match bytes[at] {
            b'/' | b'"' => true,
            b'y' => bytes[..=at].ends_with(b".entry"),
            _ => false,
        })
        .map(|at| if bytes[at] == b'y' { at + 1 - ".entry".len() } else { at })
}

fn parameter_sizes(tokens: &mut Tokens<'_>) -> Option<Vec<usize>> {
    let (mut sizes, mut size) = (Vec::new(), None);
    if tokens.next()? != "(" {
        return Some(sizes);
    }
    loop {
        match tokens.next()? {
            ")" if sizes.is_empty() && size.is_none() => return Some(sizes),
            ")" => return size.map(|last| [sizes, vec![last]].concat()),
            "," => sizes.push(size.take()?),
            "[" => size = Some(usize::checked_mul(size?, integer(tokens.next()?)?)?),
            token => size = size.or(size_of_type(token)),
        }
    }
}

fn size_of_type(token: &str) -> Option<usize> {
    let bits = match token {
        ".f16x2" => 32,
        _ => token.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok()?,
    };
    Some(bits / 8)
}

fn integer(token: &str) -> Option<usize> {
    match token.as_bytes() {
        [b'0', b'x' | b'X', ..] => usize::from_str_radix(&token[2..], 16).ok(),
        [b'0', ..] => usize::from_str_radix(token, 8).ok(),
        _ => token.parse().ok(),
    }
}

/// Names, directives, numbers, strings and single marks, without the comments.
struct Tokens<'a>(&'a str);

impl Tokens<'_> {
    fn skip_comment(&mut self) -> bool {
        let Some((body, end)) =
            [("//", "\n"), ("/*", "*/")].into_iter().find_map(|(start, end)| Some((self.0.strip_prefix(start)?, end)))
        else {
            return false;
        };
        self.0 = body.split_once(end).map_or("", |(_, after)| after);
        true
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.0 = self.0.trim_start();
        while self.skip_comment() {
            self.0 = self.0.trim_start();
        }
        let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "_$%".contains(letter);
        let first = self.0.chars().next()?;
        let after_first = &self.0[first.len_utf8()..];
        let rest = match first {
            '"' => after_first.split_once(['"', '\n']).map_or("", |(_, after)| after),
            _ if first == '.' || is_in_word(first) => after_first.trim_start_matches(is_in_word),
            _ => after_first,
        };
        let token = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Some(token)
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    const PTX: &str = r#"
        // .entry in_a_comment(.param .u32 a)
        /* .entry in_a_block() */ .file 1 "/home/ü/.entry in_a_string(/*.cu"
        .func (.param .b32 result) helper(.param .b64 a) { ret; }
        .visible .entry mixed(
            .param .u64 .ptr .global .align 16 mixed_param_0, // a pointer, then (a byte)
            .param .u8 mixed_param_1,
            .param .align 8 .b8 mixed_param_2[24],
            .param.f32 /* .u64 */ mixed_param_3, .param .b32 f64[0x10], .param .f16x2 pair
        ) .maxntid 256, 1, 1 { ret; }
        .entry $none() { ret; }
        .entry	no_list { ret; }
        .entry texture(.param .texref image, .param .u32 len) { ret; }
        .entry_count 3
        .weak .entry _Z4fillIfEvPT_(.param .u64 a) { ret; }"#;

    #[test]
    fn each_entry_has_the_sizes_that_it_declares() {
        let expected = [
            ("mixed", Some(vec![8, 1, 24, 4, 64, 4])),
            ("$none", Some(vec![])),
            ("no_list", Some(vec![])),
            ("texture", None),
            ("_Z4fillIfEvPT_", Some(vec![8])),
        ];
        let expected = HashMap::from(expected.map(|(name, sizes)| (name.to_owned(), sizes)));
        assert_eq!(ptx_entries(PTX), expected);
        assert_eq!(ptx_entries(&PTX.replace('\n', "\r\n")), expected);
    }

    #[test]
    fn a_list_that_is_cut_short_gives_no_sizes() {
        let list = PTX.find("mixed(").unwrap()..PTX.find(") .maxntid").unwrap();
        for end in (0..PTX.len()).filter(|end| PTX.is_char_boundary(*end)) {
            let sizes = ptx_entries(&PTX[..end]).remove("mixed").flatten();
            assert_eq!(sizes.is_some(), end > list.end, "cut at {end}");
        }
    }
}
