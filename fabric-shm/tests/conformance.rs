use fabric_shm::Shm;
use fabric_trait::{Rank, conformance};

#[test]
fn shared_memory_keeps_the_fabric_contract() {
    conformance::run(|| {
        let ranks = [Rank(0), Rank(1), Rank(2)];
        let mut ends = ranks.map(|rank| Shm::create(&ranks, rank).unwrap());
        let cards = ends.each_ref().map(Shm::card);
        for end in &mut ends {
            ranks.into_iter().zip(cards).for_each(|(rank, card)| end.introduce(rank, card));
        }
        ends.into()
    });
}
