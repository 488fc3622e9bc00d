//! One entry of a list or file of hosts, in the spellings of Open MPI, MPICH, LSF and Grid Engine.

use std::net::Ipv6Addr;

use crate::control::quote;
use crate::launch::MAX_PES;

const SLOTS: [&str; 3] = ["slots", "cpu", "count"];
const MOST_SLOTS: [&str; 2] = ["max_slots", "max-slots"];

const USER: [&str; 4] = ["user", "username", "user_name", "user-name"];
/// Other launchers' settings, and where each goes here.
const ELSEWHERE: [(&str, &str); 3] = [
    ("port", "a port goes in ~/.ssh/config, or in --launch-agent \"ssh -p PORT\""),
    ("ifhn", "an interface goes in LAMELLAR_INTERFACE"),
    ("binding", "PEs are bound by --bind"),
];

pub(super) struct Entry {
    /// `host` or `user@host`, as an agent takes it: the host in lower case, and without brackets.
    pub(super) name: String,
    pub(super) slots: Option<usize>,
}

/// Parses `[user@]host[:N] [N] [slots=N] [max_slots=N] [user=NAME]`, or says what is wrong with it.
pub(super) fn parse(text: &str) -> Result<Entry, String> {
    let (address, settings) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let (mut user, address) =
        address.rsplit_once('@').map_or((None, address), |(user, rest)| (Some(user), rest));
    let (host, count) = split_count(address)?;

    let (mut slots, mut most) = (count.map(parse_count).transpose()?, None);
    let settings = settings.replace('=', " = ");
    let mut words = settings.split_whitespace().peekable();
    // Grid Engine adds a queue and processors.
    if slots.is_none()
        && let Some(count) = words.next_if(|word| word.starts_with(|it: char| it.is_ascii_digit()))
    {
        slots = Some(parse_count(count)?);
        if words.next_if(|queue| queue.contains('@')).is_some() {
            words.by_ref().for_each(drop);
        }
    }
    while let Some(key) = words.next() {
        if let Some((_, advice)) = ELSEWHERE.iter().find(|(theirs, _)| key == *theirs) {
            return Err(format!("{key}= is not supported: {advice}"));
        }
        let place = match words.next() {
            Some("=") if USER.contains(&key) => {
                user = Some(words.next().unwrap_or_default());
                continue;
            }
            Some("=") if SLOTS.contains(&key) => &mut slots,
            Some("=") if MOST_SLOTS.contains(&key) => &mut most,
            _ => return Err(format!("expected slots=N after the host, not {}", quote(key))),
        };
        if place.replace(parse_count(words.next().unwrap_or_default())?).is_some() {
            return Err("the number of slots is given twice".into());
        }
    }
    let name = match user {
        Some(user) => format!("{}@{host}", check_name(user, "user", "._-@")?),
        None => host,
    };
    match slots.zip(most) {
        Some((slots, most)) if slots > most => {
            Err(format!("{slots} slots are more than max_slots={most}"))
        }
        _ => Ok(Entry { name, slots: slots.or(most) }),
    }
}

/// The host, and what follows its colon.
fn split_count(address: &str) -> Result<(String, Option<&str>), String> {
    if let Some(bracketed) = address.strip_prefix('[') {
        return match bracketed.split_once(']') {
            Some((host, "")) => Ok((check_ipv6(host)?, None)),
            Some((host, rest)) if rest.starts_with(':') => {
                Ok((check_ipv6(host)?, Some(&rest[1..])))
            }
            _ => Err(format!("expected [address] or [address]:N, not {}", quote(address))),
        };
    }
    let (host, count) = match address.split_once(':') {
        Some((_, rest)) if rest.contains(':') => return Ok((check_ipv6(address)?, None)),
        Some((host, count)) => (host, Some(count)),
        None => (address, None),
    };
    Ok((check_name(host, "host", "._-")?.to_ascii_lowercase(), count))
}

fn check_ipv6(host: &str) -> Result<String, String> {
    let (address, zone) = host.split_once('%').map_or((host, None), |(a, zone)| (a, Some(zone)));
    let Ok(address) = address.parse::<Ipv6Addr>() else {
        return Err(format!("{} is neither host:N nor an IPv6 address", quote(host)));
    };
    Ok(match zone {
        Some(zone) => format!("{address}%{}", check_name(zone, "interface", "._-")?),
        None => address.to_string(),
    })
}

/// A name becomes an argument of the agent, which must not take it for an option.
fn check_name<'a>(name: &'a str, kind: &str, signs: &str) -> Result<&'a str, String> {
    match name.chars().find(|&sign| !sign.is_ascii_alphanumeric() && !signs.contains(sign)) {
        Some(odd) => Err(format!("the {kind} name {} may not hold {odd:?}", quote(name))),
        None if name.is_empty() => Err(format!("the {kind} name is missing")),
        None if name.starts_with('-') => {
            Err(format!("the {kind} name {} may not start with '-'", quote(name)))
        }
        None => Ok(name),
    }
}

fn parse_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count <= MAX_PES);
    count.ok_or_else(|| format!("expected from 0 to {MAX_PES} slots, not {}", quote(text)))
}
