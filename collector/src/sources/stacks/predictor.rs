//! Predicts a thread's next stack, so that it can be prefetched and tried first.
//!
//! A loop takes its stacks in the same order again, but one stack can have many successors. So this follows the
//! thread's history from an earlier place, and after a miss goes on from where the actual stack came last.

/// A longer loop is still predicted wherever it repeats itself, as the layers of a model do.
const HISTORY: usize = 1 << 13;

#[derive(Default)]
pub struct Predictor {
    /// A ring of the indexes of the latest stacks, which grows to its full length.
    history: Vec<u32>,
    written: usize,
    read: usize,
    expected: usize,
}

impl Predictor {
    /// It need not be the index of any stack.
    #[inline(always)]
    pub fn expected(&self) -> usize {
        self.expected
    }

    /// `seen_at` starts as 0, and is kept with the stack.
    #[inline(always)]
    pub fn add(&mut self, index: usize, seen_at: &mut usize) {
        self.read = if index == self.expected { self.read } else { *seen_at };
        self.read = (self.read + 1) % HISTORY;
        match self.history.get_mut(self.written) {
            Some(oldest) => *oldest = index as u32,
            None => self.history.push(index as u32),
        }
        (*seen_at, self.written) = (self.written, (self.written + 1) % HISTORY);
        self.expected = self.history.get(self.read).map_or(usize::MAX, |&index| index as usize);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_whose_stacks_have_several_successors_is_predicted_from_its_third_round() {
        let layers = |stacks: [usize; 5]| stacks.repeat(6);
        let round = [layers([0, 1, 0, 2, 1]), vec![3], layers([4, 5, 4, 4, 6]), vec![7]].concat();
        let (mut predictor, mut seen_at) = (Predictor::default(), [0; 8]);
        for number in 0..3 * HISTORY / round.len() {
            for &index in &round {
                assert!(number < 2 || predictor.expected() == index, "in round {number}");
                predictor.add(index, &mut seen_at[index]);
            }
        }
    }
}
