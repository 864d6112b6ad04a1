//! A graph of AND and OR gates, solved in time that grows with its edges.

use smallvec::SmallVec;

/// A claim, such as "rank 3 can still act".
#[derive(Clone, Copy, Default)]
pub(super) struct Gate(u32);

/// A gate holds only if that follows from gates that need nothing, so a loop holds up nothing.
#[derive(Default)]
pub(super) struct Circuit {
    /// For each gate, how many more of its inputs must hold.
    missing: Vec<u32>,
    outputs: Vec<SmallVec<[Gate; 4]>>,
}

impl Circuit {
    /// A gate that holds once `inputs` of its inputs do: 1 for OR, all of them for AND.
    pub fn gate(&mut self, inputs: usize) -> Gate {
        self.missing.push(inputs as u32);
        self.outputs.push(SmallVec::new());
        Gate(self.missing.len() as u32 - 1)
    }

    pub fn wire(&mut self, input: Gate, output: Gate) {
        self.outputs[input.0 as usize].push(output);
    }

    /// Call it once, after the last wire.
    pub fn solve(&mut self) {
        let mut ready: Vec<_> =
            (0..self.missing.len()).filter(|&at| self.missing[at] == 0).collect();
        while let Some(gate) = ready.pop() {
            for output in std::mem::take(&mut self.outputs[gate]) {
                let missing = &mut self.missing[output.0 as usize];
                if *missing == 1 {
                    ready.push(output.0 as usize);
                }
                *missing = missing.saturating_sub(1);
            }
        }
    }

    pub fn holds(&self, gate: Gate) -> bool {
        self.missing[gate.0 as usize] == 0
    }
}
