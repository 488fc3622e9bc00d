//! Showing a described value to a person.

use lamellae::newer_std::truncated;

use super::Token;

/// Text past about this many bytes is left out.
const LONGEST: usize = 1000;

/// The value in a notation like JSON's. A lone string is given as it is.
pub(in crate::base::codec) fn to_text(mut bytes: &[u8]) -> String {
    // For each open sequence or map: its closing bracket, and how many values it has had.
    let (mut text, mut open) = (String::new(), Vec::<(char, usize)>::new());
    while text.len() < LONGEST
        && let Ok(token) = Token::take(&mut bytes)
    {
        let is_key = matches!(open.last(), Some(('}', count)) if count % 2 == 0);
        let shown = match token {
            Token::Some(_) | Token::Irregular => continue,
            Token::End => {
                text.extend(open.pop().map(|(bracket, _)| bracket));
                continue;
            }
            Token::Null => "null".into(),
            Token::Bool(value) => value.to_string(),
            Token::Unsigned(value) => value.to_string(),
            Token::Negative(value) => value.to_string(),
            Token::F32(value) => value.to_string(),
            Token::F64(value) => value.to_string(),
            Token::Str(value) if is_key || open.is_empty() => value.into(),
            Token::Str(value) => format!("{value:?}"),
            Token::Bytes(value) => format!("({} bytes)", value.len()),
            Token::Seq => "[".into(),
            Token::Map => "{".into(),
        };
        if let Some((bracket, count)) = open.last_mut() {
            if *count > 0 {
                text += if *bracket == '}' && !is_key { ": " } else { ", " };
            }
            *count += 1;
        }
        text += &shown;
        match token {
            Token::Seq => open.push((']', 0)),
            Token::Map => open.push(('}', 0)),
            _ => {}
        }
    }
    if text.len() > LONGEST || !bytes.is_empty() {
        text.truncate(truncated(&text, LONGEST).len());
        text += "…";
    }
    text
}
