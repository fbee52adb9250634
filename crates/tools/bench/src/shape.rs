//! The trees that are measured.

/// A tree whose nodes at each level have the same number of children.
#[derive(Clone)]
pub struct Shape {
    pub root: String,
    pub fan_outs: Vec<usize>,
    pub leaf_size: usize,
}

impl Shape {
    pub fn new(root: &str, fan_outs: &[usize], leaf_size: usize) -> Self {
        Self { root: root.to_owned(), fan_outs: fan_outs.to_vec(), leaf_size }
    }

    /// A cache of the size that most applications read.
    pub fn small() -> Self {
        Self::new("/small", &[100], 100)
    }

    /// The paths at each level, from the root down.
    pub fn list_levels(&self) -> Vec<Vec<String>> {
        let mut levels = vec![vec![self.root.clone()]];
        for &fan_out in &self.fan_outs {
            let below = |parent: &String| {
                (0..fan_out).map(|n| format!("{parent}/n{n}")).collect::<Vec<_>>()
            };
            levels.push(levels[levels.len() - 1].iter().flat_map(below).collect());
        }
        levels
    }

    pub fn leaves(&self) -> Vec<String> {
        self.list_levels().pop().unwrap_or_default()
    }

    pub fn node_count(&self) -> usize {
        1 + (1..=self.fan_outs.len())
            .map(|n| self.fan_outs[..n].iter().product::<usize>())
            .sum::<usize>()
    }
}
