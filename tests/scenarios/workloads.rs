//! Rounds of work that check their own results, and that a death may interrupt anywhere.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join_all, try_join};
use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result};

/// Whether this is PE 0. A fault before this would fail the start of a PE that is still joining.
pub async fn leads_once_all_have_joined(world: &Team) -> bool {
    world.barrier().await.is_ok() && world.my_pe() == 0
}

/// Does rounds of `work` on ever smaller teams, until one that has `survivors` members succeeds.
pub async fn outlive(
    world: &Team,
    survivors: usize,
    mut work: impl AsyncFnMut(&Team) -> Result<()>,
) -> Result<Team> {
    let mut team = world.clone();
    while team.num_pes() > survivors {
        let outcome = work(&team).await;
        let next = team.shrink().await?;
        if let Err(error) = outcome {
            assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
            let pe = error.pe().expect("it names a PE");
            // One that died during the roll call may be in the next team.
            assert!(team.rank_of(pe).is_some(), "{error}");
            assert!(next.rank_of(pe).is_none() || world.has_failed(pe), "{error}");
        }
        team = next;
    }
    let members: Vec<_> = (0..survivors).map(|rank| team.to_world(rank).unwrap()).collect();
    assert!(team.all_gather_value(members.clone()).await?.iter().all(|theirs| *theirs == members));
    work(&team).await.map(|()| team)
}

/// Goes from PE to PE with a handle that it may be the last to hold.
#[am]
struct Wanderer {
    visits: Darc<Guestbook>,
    souvenir: OneSidedMemoryRegion<u64>,
    hops: u64,
    seed: u64,
}

/// What a PE's part of a `Darc` leaves behind.
#[derive(Default)]
pub struct Trace {
    visits: AtomicU64,
    pub is_dropped: AtomicBool,
}

struct Guestbook(Arc<Trace>);

impl Drop for Guestbook {
    fn drop(&mut self) {
        self.0.is_dropped.store(true, SeqCst);
    }
}

impl ActiveMessage for Wanderer {
    type Output = Result<()>;

    async fn exec(self, cx: &AmContext) -> Result<()> {
        let mut random = Rng::with_seed(self.seed);
        match random.u8(..4) {
            0 => sleep(Duration::from_micros(1 << random.u8(..13))).await,
            1 => assert_eq!(self.souvenir.load(0).await?, 42),
            _ => {}
        }
        self.visits.0.visits.fetch_add(1, SeqCst);
        let Some(hops) = self.hops.checked_sub(1) else { return Ok(()) };
        let (to, next) =
            (random.usize(..cx.num_pes()), Self { hops, seed: random.u64(..), ..self });
        if random.bool() {
            cx.team().send(to, next).await
        } else {
            cx.team().spawn(to, next).await?
        }
    }
}

/// Quiescence and lifetimes. `traces` gets those of the objects that were made.
pub async fn wander(team: &Team, random: &mut Rng, traces: &mut Vec<Arc<Trace>>) -> Result<()> {
    const WANDERERS: u64 = 2;
    const HOPS: u64 = 6;
    let trace = Arc::new(Trace::default());
    let visits = Darc::new(team, Guestbook(trace.clone())).await?;
    traces.push(trace.clone());
    for _ in 0..WANDERERS {
        let souvenir = OneSidedMemoryRegion::from_input(team, 42).await?;
        let wanderer =
            Wanderer { visits: visits.clone(), souvenir, hops: HOPS, seed: random.u64(..) };
        team.send(random.usize(..team.num_pes()), wanderer).await?;
    }
    drop(visits);
    team.quiesce().await?;
    assert!(trace.is_dropped.load(SeqCst));
    let visits = team.all_reduce_value(trace.visits.load(SeqCst), op::Sum).await?;
    assert_eq!(visits, team.num_pes() as u64 * WANDERERS * (HOPS + 1));
    Ok(())
}

#[am]
struct Load {
    total: Darc<AtomicU64>,
    bytes: Vec<u8>,
    echoes: usize,
}

impl ActiveMessage for Load {
    type Output = Result<()>;

    async fn exec(self, cx: &AmContext) -> Result<()> {
        self.total.fetch_add(self.bytes.len() as u64, SeqCst);
        for pe in 0..self.echoes {
            let echo = Self { total: self.total.clone(), bytes: self.bytes.clone(), echoes: 0 };
            cx.team().send(pe % 2 % cx.num_pes(), echo).await?;
        }
        if self.bytes.len().is_multiple_of(4) {
            sleep(Duration::from_micros(50)).await;
        }
        Ok(())
    }
}

/// Credits: many windows' worth, much of it from handlers and to two PEs.
pub async fn flood(team: &Team, random: &mut Rng) -> Result<()> {
    let (total, mut sent) = (Darc::new(team, AtomicU64::new(0)).await?, 0);
    for _ in 0..12 {
        let (len, echoes) =
            (random.usize(..6_000) << (3 * usize::from(random.u8(..20) == 0)), random.usize(..4));
        sent += (len * (1 + echoes)) as u64;
        let load = Load { total: total.clone(), bytes: vec![1; len], echoes };
        team.send(random.usize(..team.num_pes()), load).await?;
    }
    team.quiesce().await?;
    let mut sums = [sent, total.load(SeqCst)];
    team.all_reduce(&mut sums, op::Sum).await?;
    assert_eq!(sums[0], sums[1]);
    Ok(())
}

/// How many updates it has had from each PE.
struct Queue(Vec<u32>);

impl Actor for Queue {
    type Message = (u32, [u64; 16]);
    type Reply = u32;

    fn handle(&mut self, (number, _): Self::Message, cx: &mut ActorContext<'_, Self>) -> u32 {
        // With a relay dead, updates run at most once.
        assert!(number >= self.0[cx.source()], "an update is repeated or late");
        self.0[cx.source()] += 1;
        number
    }
}

/// Routing: each update once and in order.
pub async fn update_actors(team: &Team, random: &mut Rng) -> Result<()> {
    let queues = ActorGroup::new(team, Queue(vec![0; team.num_pes()])).await?;
    let (mut sender, mut counts) = (queues.sender(), vec![0; team.num_pes()]);
    let mut updates = |len| -> Vec<_> {
        let targets = std::iter::repeat_with(|| random.usize(..team.num_pes()));
        let numbered = |to: usize| {
            counts[to] += 1;
            (to, (counts[to] - 1, [0; 16]))
        };
        targets.take(len).map(numbered).collect()
    };
    let (told, asked) = (updates(100), updates(20));
    sender.send_all(told).await?;
    let numbers: Vec<_> = asked.iter().map(|(_, (number, _))| *number).collect();
    assert_eq!(sender.ask_all(asked).await?, numbers);
    let received = queues.end_epoch(|queue| queue.0.clone()).await?.remove(0);
    assert_eq!(team.all_to_all_value(counts).await?, received);
    Ok(())
}

/// Several collectives at once, short and long, and one on a new team.
pub async fn collect(team: &Team) -> Result<()> {
    let (me, pes) = (team.my_pe(), team.num_pes());
    let (mut long, mut gathered) = (vec![me as u64; 2_500], vec![0; pes]);
    try_join(team.all_reduce(&mut long, op::Sum), team.all_gather(&[me], &mut gathered)).await?;
    assert_eq!([long[0], long[2_499]], [(pes * (pes - 1) / 2) as u64; 2]);
    assert_eq!(gathered, Vec::from_iter(0..pes));

    let mut news = vec![me as u8; 40_000];
    team.broadcast(pes / 2, &mut news).await?;
    assert_eq!(news, vec![(pes / 2) as u8; 40_000]);
    let half = team.split(me % 2, me).await?;
    assert_eq!(half.all_gather_value(me).await?, Vec::from_iter((me % 2..pes).step_by(2)));
    Ok(())
}

/// Puts, atomics and an array.
pub async fn access_memory(team: &Team) -> Result<()> {
    const RUN: usize = 3_000;
    let (me, pes) = (team.my_pe(), team.num_pes());
    let region = SharedMemoryRegion::<u64>::new(team, 1 + pes * RUN).await?;
    let visit = async |pe| {
        region.put(pe, 1 + me * RUN, vec![me as u64; RUN]).await?;
        region.fetch_add(pe, 0, 1).await
    };
    for visited in join_all((0..pes).map(visit)).await {
        visited?;
    }
    region.wait_until(0, |visits| visits == pes as u64).await?;
    let expected: Vec<_> = (0..pes as u64).map(|pe| vec![pe; RUN]).collect();
    assert_eq!(region.read_local(1..)?, expected.concat());

    let array = DistArray::<u32>::new(team, 2 * pes, Distribution::Cyclic).await?;
    array.batch_add(&Vec::from_iter(0..2 * pes), 1).await?;
    team.barrier().await?;
    assert_eq!(array.get(..).await?, vec![pes as u32; 2 * pes]);
    Ok(())
}

/// Gossip, which goes on to its end whoever dies.
pub async fn average(team: &Team, mode: Mode) -> Result<()> {
    let mut segment =
        Segment::<f64>::new(team, 600, Graph::Exponential, Reduction::AverageWithOwn, mode).await?;
    segment.outgoing_mut(0, 600)?.fill(team.my_pe() as f64);
    for _ in 0..3 {
        segment.push().await.unwrap();
        segment.reduce_in_place().await.unwrap();
        let values = segment.outgoing();
        assert!(values[0] == values[599] && (0.0..team.num_pes() as f64).contains(&values[0]));
    }
    Ok(())
}
