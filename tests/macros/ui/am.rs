use lamellar::am;

#[am]
struct Borrows<'a> {
    name: &'a str,
}

#[am]
struct HoldsAReference {
    names: Vec<&'static str>,
}

#[am]
union Either {
    integer: u32,
    float: f32,
}

#[am]
fn not_a_type() {}

#[am(instance(Misspelled<u8>))]
struct Misspelled<T>(T);

#[am(instances(NotGeneric))]
struct NotGeneric;

#[am(instances(Push<u8>, Vec<u8>))]
struct Push<T>(T);

#[am]
#[derive(Clone, serde::Serialize)]
struct DerivesTwice;

fn main() {}
