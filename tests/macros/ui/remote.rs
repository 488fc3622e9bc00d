use lamellar::remote;

fn main() {
    let (count, pair) = (1_u64, (2_u8, 3_u8));

    remote!(count + 1);
    remote!(|| {});
    remote!(|count: u64| {});
    remote!(|_, count| {});
    remote!(|_, (a, b): (u8, u8)| {});
    remote!(|_, count: &mut u64| {});
    remote!(|_, count: &'static u64| {});
    remote!(|_, count: u64, count: u64| {});

    remote!(|_| -> u64 { count });
    remote!(|_, absent: u64| -> u64 { absent });
    remote!(|_, pair: u64| -> u64 { pair });
}
