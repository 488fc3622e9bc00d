//! The fields of a line, and the vertices that they name.

/// The separator that stands for any run of white space.
pub const SPACE: char = ' ';

/// The separator that `line` seems to use. Names hold spaces and commas more often than tabs.
pub fn separator_of(line: &str) -> char {
    let mut unquoted = line.to_owned();
    for word in split(line, SPACE).unwrap_or_default() {
        unquoted = unquoted.replace(&format!("\"{word}\""), "").replace(&format!("'{word}'"), "");
    }
    let fits = |separator: &char| {
        unquoted.contains(*separator)
            && split(line.trim(), *separator).is_ok_and(|fields| {
                // What comes after the vertices is no guide, as in `1 2 0,5` and `a b {'x': 1, 'y': 2}`.
                let words: Vec<_> =
                    fields.first().map_or(vec![], |f| f.split_whitespace().collect());
                let holds_edge = matches!(words[..], [a, b, ..] if is_integer(a) && is_integer(b))
                    || words.get(2).is_some_and(|word| word.starts_with(['{', '#', '%']));
                fields.len() > 1 && !holds_edge && !fields[0].ends_with([',', ';'])
            })
    };
    ['\t', ';', ','].into_iter().find(fits).unwrap_or(SPACE)
}

/// The fields of `line`, trimmed and unquoted, up to a comment that follows the second.
pub fn split(line: &str, separator: char) -> Result<Vec<String>, &'static str> {
    let ends_field = |c: char| c == separator || (separator == SPACE && c.is_whitespace());
    let is_padding = |c: char| c.is_whitespace() && (c != separator || separator == SPACE);
    let mut fields = Vec::new();
    let mut rest = line;
    loop {
        rest = rest.trim_start_matches(is_padding);
        if rest.is_empty() || (fields.len() >= 2 && separator == SPACE && is_comment(rest)) {
            return Ok(fields);
        }
        if separator == SPACE && fields.len() >= 2 && rest.starts_with('{') {
            // The attributes that NetworkX writes.
            fields.push(rest.to_owned());
            return Ok(fields);
        }
        let quoted = unquote(rest, '"').or_else(|| unquote(rest, '\''));
        let (field, after) = rest.split_at(rest.find(ends_field).unwrap_or(rest.len()));
        let is_whole = |after: &str| {
            let next = after.trim_start_matches(is_padding);
            after.starts_with(ends_field)
                || next.starts_with(ends_field)
                || next.is_empty()
                || is_comment(next)
        };
        rest = match quoted {
            Some((name, after)) if is_whole(after) => {
                fields.push(name);
                let next = after.trim_start_matches(is_padding);
                if is_comment(next) { "" } else { next }
            }
            // A single quote may be an apostrophe.
            _ if rest.starts_with('"') => return Err("a quoted name does not end with its quote"),
            _ => match before_comment(field).filter(|_| !fields.is_empty()) {
                Some(field) => {
                    fields.push(field.to_owned());
                    ""
                }
                None => {
                    fields.push(field.trim_end().to_owned());
                    after
                }
            },
        };
        rest = rest.strip_prefix(ends_field).unwrap_or(rest);
    }
}

/// Whether a comment starts at the start of `text`.
pub fn is_comment(text: &str) -> bool {
    text.starts_with(['#', '%']) && !starts_with_cell_error(text)
}

/// Finds the comments of `7 #note` and `Ann # note`, but none in `Room #5` or `C#`.
fn before_comment(field: &str) -> Option<&str> {
    let (before, after) = field.split_once(['#', '%'])?;
    let is_set_off = is_integer(before.trim_end()) || after.is_empty() || after.starts_with(' ');
    (before.ends_with(char::is_whitespace) && is_set_off).then(|| before.trim_end())
}

/// What is in the quotes with which `text` starts, and what follows them.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut name, mut rest) = (String::new(), text.strip_prefix(quote)?);
    loop {
        let (piece, after) = rest.split_once(quote)?;
        name.push_str(piece);
        let Some(after_doubled) = after.strip_prefix(quote) else { return Some((name, after)) };
        name.push(quote);
        rest = after_doubled;
    }
}

/// One spelling for each vertex: `7`, `007`, `7.0` and `7.0e+00` are the same. Case matters.
pub fn vertex_name(field: &str) -> String {
    let narrow = |letter: char| match letter {
        '！'..='～' => char::from((u32::from(letter) - 0xfee0) as u8),
        _ => letter,
    };
    let name: String =
        field.split_whitespace().collect::<Vec<_>>().join(" ").chars().map(narrow).collect();
    integer(&name).or_else(|| integer(&without_grouping(&name)?)).unwrap_or(name)
}

/// Joins the thousands of `1 234` or `1,234`.
fn without_grouping(name: &str) -> Option<String> {
    let groups: Vec<_> = name.split([' ', ',', '\'']).collect();
    let are_thousands = groups[1..].iter().all(|group| group.len() == 3);
    ((1..=3).contains(&groups[0].len()) && are_thousands).then(|| groups.concat())
}

/// Whether `field` is what programs write for a number that they do not have.
pub fn is_missing(field: &str) -> bool {
    ["na", "n/a", "nan", "null", "none", "inf", "infinity"].contains(&field.to_lowercase().as_str())
        || starts_with_cell_error(field)
}

/// The errors of spreadsheets look like comments.
fn starts_with_cell_error(text: &str) -> bool {
    ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"]
        .iter()
        .any(|error| text.starts_with(error))
}

/// Whether `field` is a whole number, however it is spelled.
pub fn is_integer(field: &str) -> bool {
    integer(field).is_some()
}

/// Works on the digits, since a float would merge large numbers.
fn integer(field: &str) -> Option<String> {
    let unsigned = field.strip_prefix(['+', '-']).unwrap_or(field);
    // Without its sign, `1e2` may well be a name in hexadecimal.
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.strip_prefix('+')?.parse::<u8>().ok()?),
        None => (unsigned, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (fraction, width) = (fraction.trim_end_matches('0'), usize::from(exponent));
    let all_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if whole.is_empty() || !all_digits || fraction.len() > width {
        return None;
    }
    Some(match format!("{whole}{fraction:0<width$}").trim_start_matches('0') {
        "" => "0".to_owned(),
        digits if field.starts_with('-') => format!("-{digits}"),
        digits => digits.to_owned(),
    })
}
