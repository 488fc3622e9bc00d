use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::{Deserialize, Serialize};

use super::*;
use crate::ErrorKind;

fn encoded<T: Value>(value: &T, shapes: &Shapes) -> Result<(Format, Vec<u8>)> {
    let mut bytes = Vec::new();
    let format = encode(value, &mut Buffer::unlimited(&mut bytes), shapes, || ())?;
    Ok((format, bytes))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Plain {
    Unit,
    Newtype(Option<i128>),
    Tuple(char, f32),
    Struct { names: BTreeMap<String, Vec<u16>>, inner: Box<Plain>, array: [bool; 2] },
}

#[test]
fn plain_values_are_the_bytes_that_bincode_gives() {
    let shapes = Shapes::default();
    let names = BTreeMap::from([("é".into(), vec![1, 2]), (String::new(), vec![])]);
    let inner = Box::new(Plain::Tuple('字', -0.5));
    let nested = Plain::Struct { names, inner, array: [true, false] };
    for value in [Plain::Unit, Plain::Newtype(None), Plain::Newtype(Some(i128::MIN)), nested] {
        let expected = bincode::serde::encode_to_vec(&value, bincode::config::legacy()).unwrap();
        assert_eq!(encoded(&value, &shapes).unwrap(), (Format::Positional, expected.clone()));
        assert_eq!(decode::<Plain>(&expected).unwrap(), value);
    }
}

#[test]
fn a_shape_takes_the_quick_path_only_once_it_is_verified() {
    let (shapes, mut scratch) = (Shapes::default(), [0; PLAIN_BYTES]);
    assert_eq!(encode_plain(&Some(1u8), &shapes, &mut scratch, 0), None);
    encoded(&None::<u8>, &shapes).unwrap();
    assert_eq!(encode_plain(&Some(1u8), &shapes, &mut scratch, 0), None);
    encoded(&Some(2u8), &shapes).unwrap();
    assert_eq!(encode_plain(&Some(1u8), &shapes, &mut scratch, 0), Some(2));
}

#[test]
fn no_length_is_believed_beyond_the_bytes_that_are_there() {
    fn refuses<T: Value + Debug>() {
        let error = decode::<T>(&(1u64 << 48).to_le_bytes()).unwrap_err();
        assert!(error.to_string().contains("it reads more than it wrote"), "{error}");
    }
    refuses::<String>();
    refuses::<Vec<u8>>();
    refuses::<Vec<(u8, String)>>();
    refuses::<BTreeMap<u8, u8>>();
}

#[test]
fn the_described_format_keeps_what_json_cannot() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Beyond {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        absent: Option<u8>,
        nested: Option<Option<()>>,
        wide: (u128, i128, f64),
        keys: BTreeMap<(u8, bool), Option<Option<u8>>>,
    }
    let value = Beyond {
        absent: None,
        nested: Some(Some(())),
        wide: (u128::MAX, i128::MIN, f64::INFINITY),
        keys: BTreeMap::from([((1, true), Some(None)), ((2, false), None)]),
    };
    let (format, bytes) = encoded(&value, &Shapes::default()).unwrap();
    assert_eq!(format, Format::Described);
    assert_eq!(decode_as::<Beyond>(format, &bytes).unwrap(), value);
    for len in 0..bytes.len() {
        assert_eq!(
            decode_as::<Beyond>(format, &bytes[..len]).unwrap_err().kind(),
            ErrorKind::Codec
        );
    }
}

fn read_described<T: Value>(written: impl Serialize) -> Result<T, Fault> {
    let mut bytes = Vec::new();
    described::write(&written, &mut Buffer::unlimited(&mut bytes)).unwrap();
    described::read(&bytes)
}

#[test]
fn a_described_key_is_read_as_text_or_from_it_as_in_json() {
    let numbers = BTreeMap::from([(-1, 1), (2, 2)]);
    let texts = BTreeMap::from([(String::from("-1"), 1), ("2".into(), 2)]);
    assert_eq!(read_described::<BTreeMap<String, u8>>(&numbers).unwrap(), texts);
    assert_eq!(read_described::<BTreeMap<i8, u8>>(&texts).unwrap(), numbers);
    assert!(
        read_described::<BTreeMap<bool, bool>>(BTreeMap::from([("true", true)])).unwrap()[&true]
    );
    assert!(read_described::<BTreeMap<String, String>>(&numbers).is_err());
}

#[test]
fn a_small_described_number_is_offered_as_the_128_bits_asked_for() {
    #[derive(Serialize)]
    struct Wide(u128);

    impl<'de> Deserialize<'de> for Wide {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_u128(Self(0))
        }
    }

    impl serde::de::Visitor<'_> for Wide {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("128 bits")
        }

        fn visit_u128<E>(self, value: u128) -> Result<Self, E> {
            Ok(Self(value))
        }
    }
    assert_eq!(read_described::<Wide>(Wide(7)).unwrap().0, 7);
}

#[test]
fn a_described_value_of_another_kind_is_named() {
    fn refusal<T: Value + Debug>(written: impl Serialize) -> String {
        read_described::<T>(written).unwrap_err().to_string()
    }
    assert_eq!(refusal::<u8>("one"), "invalid type: string \"one\", expected u8");
    assert_eq!(refusal::<String>(1), "invalid type: integer, expected a string");
    assert_eq!(refusal::<Vec<bool>>(true), "invalid type: boolean `true`, expected a sequence");
    assert_eq!(refusal::<BTreeMap<u8, u8>>([1]), "invalid type: sequence, expected a map");
}

#[test]
fn an_err_is_found_in_a_value_and_in_either_format() {
    #[derive(Serialize, Deserialize)]
    enum Lookalike {
        Ok,
        Err,
    }
    assert!(is_err(&Err::<u8, _>(String::new())) && !is_err(&Ok::<_, u8>(1)));
    assert!(!is_err(&Lookalike::Err) && !is_err(&Some(1)) && !is_err(&1));

    for value in [Ok(1u8), Err(0u8)] {
        let mut described = Vec::new();
        described::write(&value, &mut Buffer::unlimited(&mut described)).unwrap();
        assert_eq!(is_encoded_err(Format::Described, &described), value.is_err());
        assert_eq!(is_encoded_err(Format::Positional, &to_bytes(&value).unwrap()), value.is_err());
    }
}
