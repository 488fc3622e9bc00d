//! Parses the replies of a PMI-1 server.

/// One line: `name=value` words in any order.
pub(crate) struct Reply<'a>(&'a str);

impl<'a> Reply<'a> {
    /// `None` unless the line is text, and has a `cmd`.
    pub(crate) fn parse(line: &'a [u8]) -> Option<Self> {
        let reply = Self(str::from_utf8(line).ok()?);
        reply.get("cmd").is_some().then_some(reply)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether this is a `command` that reports no error. A failed one may still have a value.
    pub(crate) fn is_good(&self, command: &str) -> bool {
        self.get("cmd") == Some(command) && self.get("rc").is_none_or(|code| code == "0")
    }

    /// The value, which was put in hexadecimal.
    pub(crate) fn bytes(&self) -> Option<Vec<u8>> {
        let (pairs, []) = self.get("value")?.as_bytes().as_chunks() else { return None };
        let digit = |digit: u8| Some(char::from(digit).to_digit(16)? as u8);
        pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(line: &str) -> Option<Vec<u8>> {
        Reply::parse(line.as_bytes()).filter(|reply| reply.is_good("get_result"))?.bytes()
    }

    #[test]
    fn words_come_in_any_order_and_the_code_may_be_absent() {
        for line in
            ["cmd=get_result rc=0 msg=success value=00fF\n", " values=1 value=00ff  cmd=get_result"]
        {
            assert_eq!(value(line), Some(vec![0, 255]), "{line}");
        }
    }

    #[test]
    fn a_refusal_or_nonsense_has_no_value() {
        for line in [
            "cmd=get_result rc=-1 msg=key_not_found value=00",
            "cmd=get_result rc=1",
            "cmd=put_result value=00",
            "cmd=get_result value=000",
            "cmd=get_result value=+1",
            "cmd=get_result value=é",
            "value=00",
            "",
        ] {
            assert_eq!(value(line), None, "{line}");
        }
        assert!(Reply::parse(b"cmd=\xff").is_none());
    }
}
