//! Both queues against the rule itself: a list, searched from its oldest entry.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn envelopes() -> impl Strategy<Value = Envelope> {
    (0..2_u64, 0..3_u32, 0..4).prop_map(|(context, source, tag)| Envelope {
        context: Context(context),
        source,
        tag,
    })
}

type Wanted = (Context, Option<u32>, Option<i32>);

fn wanted() -> impl Strategy<Value = Wanted> {
    (envelopes(), 0..5, 0..5).prop_map(|(it, any_source, any_tag)| {
        (it.context, (any_source > 0).then_some(it.source), (any_tag > 0).then_some(it.tag))
    })
}

fn fits((context, source, tag): Wanted, envelope: Envelope) -> bool {
    context == envelope.context
        && source.is_none_or(|source| source == envelope.source)
        && tag.is_none_or(|tag| tag == envelope.tag)
}

fn pattern((context, source, tag): Wanted) -> Pattern {
    Pattern::new(context, source, tag)
}

/// Adding outweighs taking, so that the queues grow long enough to be hashed.
fn steps() -> impl Strategy<Value = Vec<(u8, Envelope, Wanted)>> {
    prop::collection::vec((0..20_u8, envelopes(), wanted()), 0..400)
}

#[test]
fn receives_that_never_all_end_keep_their_order() {
    let (mut queue, any) = (Posted::default(), pattern((Context(0), None, None)));
    queue.push(any, 0);
    for id in 0..5000 {
        queue.push(any, id + 1);
        assert_eq!(queue.take(Envelope { context: Context(0), source: 1, tag: 2 }), Some(id));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_meets_the_oldest_receive_that_fits(steps in steps()) {
        let (mut queue, mut list) = (Posted::default(), Vec::new());
        for (id, (action, envelope, wanted)) in steps.into_iter().enumerate() {
            match action {
                0..11 => {
                    queue.push(pattern(wanted), id);
                    list.push((wanted, id));
                }
                11 if !list.is_empty() => {
                    let (wanted, id) = list.remove(id % list.len());
                    prop_assert!(queue.withdraw(pattern(wanted), id));
                    prop_assert!(!queue.withdraw(pattern(wanted), id));
                }
                _ => {
                    let oldest = list.iter().position(|&(wanted, _)| fits(wanted, envelope));
                    prop_assert_eq!(queue.take(envelope), oldest.map(|at| list.remove(at).1));
                }
            }
        }
    }

    #[test]
    fn patterns_that_share_a_bucket_keep_their_own_order(
        steps in prop::collection::vec((0..10_u8, 0..150_i32), 0..600),
    ) {
        let (mut chains, mut list) = (chains::Chains::default(), Vec::<(Pattern, _, _)>::new());
        for (id, (action, tag)) in steps.into_iter().enumerate() {
            let asked = pattern((Context(0), Some(0), Some(tag * 37)));
            let oldest = list.iter().position(|&(other, ..)| other == asked);
            match action {
                0..6 => list.push((asked, id, chains.push(asked, id))),
                6 if !list.is_empty() => {
                    let (its, id, node) = list.remove(id % list.len());
                    prop_assert_eq!(chains.remove(its, Some(node)), Some(id));
                }
                _ => prop_assert_eq!(chains.remove(asked, None), oldest.map(|at| list.remove(at).1)),
            }
        }
        for (its, id, _) in list {
            prop_assert_eq!(chains.remove(its, None), Some(id));
        }
        prop_assert_eq!(chains.len(), 0);
    }

    #[test]
    fn a_receive_meets_the_oldest_message_that_fits(steps in steps()) {
        let (mut queue, mut list) = (Unexpected::default(), Vec::new());
        for (id, (action, envelope, wanted)) in steps.into_iter().enumerate() {
            let oldest = list.iter().position(|&(envelope, _)| fits(wanted, envelope));
            match action {
                0..11 => {
                    queue.push(envelope, id);
                    list.push((envelope, id));
                }
                11 if !list.is_empty() => {
                    let gone = list.remove(id % list.len());
                    let mut take = |may_go| queue.take_named(gone.1 as u64, |&id| id as u64, |_| may_go);
                    prop_assert_eq!([take(false), take(true), take(true)], [None, Some(gone), None]);
                }
                12 => {
                    let found = queue.peek(pattern(wanted)).map(|(envelope, &id)| (envelope, id));
                    prop_assert_eq!(found, oldest.map(|at| list[at]));
                }
                _ => prop_assert_eq!(queue.take(pattern(wanted)), oldest.map(|at| list.remove(at))),
            }
        }
        prop_assert_eq!(queue.iter().map(|(envelope, &id)| (envelope, id)).collect::<Vec<_>>(), list);
    }
}
