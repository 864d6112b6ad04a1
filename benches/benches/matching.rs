//! What one match costs, at the head of a queue and at its far end.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use mpi_core::matching::{Posted, Unexpected};
use mpi_core::{Context, Envelope, Pattern};

fn envelope(tag: i32) -> Envelope {
    Envelope { context: Context::WORLD, source: 1, tag }
}

fn matching(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matching");
    for depth in [1, 64, 4096] {
        group.throughput(Throughput::Elements(depth as u64));
        for (order, tags) in
            [("in order", (0..depth).collect::<Vec<_>>()), ("reversed", (0..depth).rev().collect())]
        {
            let mut posted = Posted::default();
            group.bench_function(BenchmarkId::new(format!("posted, {order}"), depth), |bencher| {
                bencher.iter(|| {
                    (0..depth).for_each(|tag| {
                        posted.push(Pattern::new(Context::WORLD, Some(1), Some(tag)), tag)
                    });
                    tags.iter().for_each(|&tag| assert_eq!(posted.take(envelope(tag)), Some(tag)));
                });
            });
            let mut unexpected = Unexpected::default();
            group.bench_function(
                BenchmarkId::new(format!("unexpected, {order}"), depth),
                |bencher| {
                    bencher.iter(|| {
                        (0..depth).for_each(|tag| unexpected.push(envelope(tag), ()));
                        for &tag in &tags {
                            assert!(
                                unexpected
                                    .take(Pattern::new(Context::WORLD, None, Some(tag)))
                                    .is_some()
                            );
                        }
                    });
                },
            );
        }
    }
}

criterion_group!(benches, matching);
criterion_main!(benches);
