//! The decoder's place among a value's tokens, and the steps that do not depend on the type being read.

use serde::de::Expected;

use super::Token;
use crate::base::codec::depth::{DESCRIBED_LEVELS, descend};
use crate::base::codec::fault::Fault;

type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Copy)]
pub(super) struct Decoder<'de> {
    pub(super) unread: &'de [u8],
    /// Whether `unread` is the contents of a `Bytes`, in which each byte stands for a number. With an access
    /// of another type, every visitor would be compiled twice.
    pub(super) is_raw: bool,
    /// Whether a map's key is being read. JSON writes any as text, so a type may read it as another kind.
    pub(super) is_key: bool,
    pub(super) depth: u32,
    /// Whether `deserialize_any` tells of a `Some`, as JSON cannot.
    pub(super) shows_somes: bool,
    pub(super) has_shown_some: bool,
    /// How many values have been passed over unread.
    pub(super) ignored: usize,
}

impl<'de> Decoder<'de> {
    pub(super) fn next(&mut self) -> Result<Token<'de>> {
        if !self.is_raw {
            return Token::take(&mut self.unread);
        }
        let byte = self.unread.split_off_first().ok_or_else(Fault::too_short)?;
        Ok(Token::Unsigned((*byte).into()))
    }

    pub(super) fn peek(&self) -> Result<Token<'de>> {
        { *self }.next()
    }

    /// The next token that is not a `Some`.
    pub(super) fn take(&mut self) -> Result<Token<'de>> {
        loop {
            match self.next()? {
                Token::Some(_) => {}
                token => return Ok(token),
            }
        }
    }

    /// As `take`, for a request for a number or a `bool`.
    pub(super) fn take_scalar(&mut self) -> Result<Token<'de>> {
        let token = self.take()?;
        Ok(match token {
            Token::Str(text) if self.is_key => text
                .parse()
                .map(Token::Unsigned)
                .or_else(|_| text.parse().map(Token::Negative))
                .or_else(|_| text.parse().map(Token::F64))
                .or_else(|_| text.parse().map(Token::Bool))
                .unwrap_or(token),
            _ => token,
        })
    }

    /// The text for a key that is not one, or else the error for a request for text.
    pub(super) fn key_text(&self, token: Token<'_>, expected: &dyn Expected) -> Result<String> {
        match token {
            Token::Bool(value) if self.is_key => Ok(value.to_string()),
            Token::Unsigned(value) if self.is_key => Ok(value.to_string()),
            Token::Negative(value) if self.is_key => Ok(value.to_string()),
            Token::F32(value) if self.is_key => Ok(format!("{value:?}")),
            Token::F64(value) if self.is_key => Ok(format!("{value:?}")),
            other => Err(other.unexpected(expected)),
        }
    }

    /// Takes `token`, which has no contents, if it is next.
    pub(super) fn take_if(&mut self, token: Token<'_>) -> bool {
        let is_next = !self.is_raw && self.unread.first() == Some(&token.number());
        self.unread = &self.unread[is_next.into()..];
        is_next
    }

    /// Whether a sequence or map has another item.
    pub(super) fn has_item(&mut self) -> bool {
        while self.take_if(Token::Irregular) {}
        !self.unread.is_empty() && !{ *self }.take_if(Token::End)
    }

    pub(super) fn skip_value(&mut self) -> Result<()> {
        let mut open = 0usize;
        loop {
            match self.take()? {
                Token::Seq | Token::Map => open += 1,
                Token::End => open = open.checked_sub(1).ok_or_else(Fault::too_short)?,
                _ => {}
            }
            if open == 0 {
                return Ok(());
            }
        }
    }

    pub(super) fn descend(&mut self) -> Result<()> {
        // A variant is one level to the encoder, and may be a map in a map here.
        self.depth = descend(self.depth, 2 * DESCRIBED_LEVELS + 2)?;
        Ok(())
    }

    /// Ends a sequence or map.
    pub(super) fn close(&mut self) -> Result<()> {
        self.depth -= 1;
        if self.has_item() || !self.take_if(Token::End) {
            return Err(Fault::too_long());
        }
        Ok(())
    }

    /// Refuses a struct that seems to have renamed a field for writing alone. Read by name, that
    /// field would silently get its default. The decoder is inside the struct's map.
    pub(super) fn check_names(mut self, names: &[&str]) -> Result<()> {
        let mut suspect = None;
        for index in 0.. {
            let name = match self.take()? {
                Token::Str(name) => name,
                Token::End if index == names.len() => break,
                _ => return Ok(()),
            };
            let Some(&expected) = names.get(index) else { return Ok(()) };
            if !names.contains(&name) && !self.is_at_default()? {
                suspect = suspect.or(Some((name, expected)));
            }
            // With an alias in the list, the field may be written under its name at another index.
            suspect = suspect.filter(|&(_, expected)| expected != name);
            self.skip_value()?;
        }
        suspect.map_or(Ok(()), |(name, expected)| {
            Err(Fault::new(&format!("it writes the field `{name}` where it reads `{expected}`")))
        })
    }

    /// Whether the next value is zero or empty, as most defaults are.
    fn is_at_default(mut self) -> Result<bool> {
        Ok(match self.take()? {
            Token::Seq | Token::Map => !self.has_item(),
            Token::Null | Token::Bool(false) | Token::Unsigned(0) | Token::Str("") => true,
            Token::F32(value) => value == 0.0,
            Token::F64(value) => value == 0.0,
            _ => false,
        })
    }
}
