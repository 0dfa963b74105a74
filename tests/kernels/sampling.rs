use crate::common::assert_near;
use grpp_gpu::Kind;
use grpp_gpu::batch::{ColumnSampler, Pool, Rule, Scheme, Windowing};
use grpp_gpu::check::{Case, Fixture, loss_and_gradients, relative_error};
use grpp_gpu::data::Sequence;
use grpp_gpu::kernels::random::Key;
use grpp_gpu::models::{Values, network};
use std::ops::Range;

fn fixture() -> Fixture {
    Fixture::new(&Case {
        window: 256,
        kind: Kind::Grpp,
        nodes: 400,
        dim: 8,
        lengths: vec![90, 70, 60, 33, 2],
        once: true,
        samples: 30,
        dropout: 0.2,
        key: Key(5),
    })
}

fn loss(fixture: &Fixture, samples: usize, share: Range<usize>, step: usize) -> (f64, Vec<f64>) {
    let (spec, pool) = (&fixture.spec, fixture.pool());
    let sampler = &ColumnSampler::new(&spec.stats.frequency, samples);
    let scheme = Scheme {
        background: &Default::default(),
        stats: &spec.stats,
        needs: spec.needs(),
        sampler,
        rule: Rule::Random(2),
        dropout: 0.2,
        gamma: 0.3,
        prior: None,
    };
    let [dense, nodes] =
        [&fixture.values.dense, &fixture.values.nodes].map(|all| all.iter().map(|&value| value.into()).collect());
    let (mut device, step) =
        (grpp_gpu::cpu::open_f64(Default::default()), scheme.step(&pool, &pool.windows, share, Key(0), step));
    let (loss, gradients) = loss_and_gradients(&mut *device, &*network(spec), &Values { dense, nodes }, &step).unwrap();
    (loss[0] + loss[1], [gradients.dense, gradients.nodes].concat())
}

#[test]
fn sampled_columns_are_unbiased() {
    let fixture = fixture();
    let draws: Vec<f64> = (0..300).map(|step| loss(&fixture, 30, 0..5, step).0).collect();
    let mean = draws.iter().sum::<f64>() / 300.0;
    let error = (draws.iter().map(|draw| (draw - mean).powi(2)).sum::<f64>()).sqrt() / 300.0;
    assert!(error > 0.0 && error < 0.002 * mean);
    assert_near(mean, loss(&fixture, 0, 0..5, 0).0, 4.0 * error);
}

#[test]
fn the_shares_of_a_step_add_up_to_it() {
    let fixture = fixture();
    for samples in [0, 30] {
        let [whole, first, second] = [0..5, 0..2, 2..5].map(|share| loss(&fixture, samples, share, 0));
        assert_near(first.0 + second.0, whole.0, 1e-10);
        assert!(
            relative_error(&first.1.iter().zip(second.1).map(|(a, b)| a + b).collect::<Vec<_>>(), &whole.1) < 1e-10
        );
    }
}

#[test]
fn every_interval_is_scored_once_in_windows_of_any_length() {
    for trial in 0..300 {
        let draw = |counter, count| Key(trial).with(counter).below(count);
        let (events, windowing) = (1 + draw(0, 200), Windowing::new(2 + draw(1, 40)));
        let sequence = Sequence {
            first: draw(2, events),
            end: (trial % 2 == 0).then_some(0.0),
            ..Sequence::new(vec![0.0; events], vec![0; events])
        };
        let (expected, sequences): (Vec<usize>, _) = ((sequence.first..sequence.intervals()).collect(), [sequence]);
        let mut windows = Pool::new(&sequences, windowing).batches(1 + draw(3, 99), Some(Key(trial))).concat();
        windows.sort_by_key(|window| window.first);
        assert_eq!(windows.iter().flat_map(|window| window.first..window.end).collect::<Vec<_>>(), expected);
        assert!(windows.iter().all(|window| window.events() <= windowing.length
            && (window.start == 0 || window.first - window.start >= windowing.context)));
    }
}
