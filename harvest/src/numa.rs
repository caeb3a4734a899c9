//! What each NUMA node can lend, by what is really free there.

use tidepool_model::Bytes;

/// One that is open to lending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: u32,
    pub total: Bytes,
    pub free: Bytes,
}

/// A task's memory, and the nodes that it spans.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub memory: Bytes,
    pub nodes: &'a [u32],
}

pub trait NodeHeadroom: Send {
    /// For each of `nodes`, the most that tasks may hold there, those of `requests` among them.
    fn lendable(&self, nodes: &[Node], requests: &[Request<'_>]) -> Vec<Bytes>;
}

/// Keeps free a fixed reserve, and twice the gap between the kernel's watermarks, so that lending starts no reclaim.
#[derive(Clone, Copy, Debug)]
pub struct AboveWatermarks {
    /// Of all the nodes together.
    pub reserved: Bytes,
    /// `vm.watermark_scale_factor`, in ten-thousandths.
    pub scale_factor: u32,
}

impl NodeHeadroom for AboveWatermarks {
    fn lendable(&self, nodes: &[Node], requests: &[Request<'_>]) -> Vec<Bytes> {
        let total: Bytes = nodes.iter().map(|node| node.total).sum();
        let watermarks = 2.0 * f64::from(self.scale_factor) * total.as_f64() / 10_000.0;
        let kept = Bytes::from_f64((self.reserved.as_f64() + watermarks) / nodes.len() as f64);
        let lendable = |node: &Node| {
            let here = requests.iter().filter(|request| request.nodes.contains(&node.id));
            let lent = here.map(|request| Bytes(request.memory.0 / request.nodes.len() as u64)).sum();
            (node.free + lent - kept).min(node.total)
        };
        nodes.iter().map(lendable).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lendable(free: [u64; 2], requests: &[(u64, &[u32])]) -> Vec<f64> {
        let nodes = [0, 1].map(|id| Node { id, total: Bytes::gib(250), free: Bytes::gib(free[id as usize]) });
        let requests = Vec::from_iter(requests.iter().map(|&(gib, nodes)| Request { memory: Bytes::gib(gib), nodes }));
        let lendable = AboveWatermarks { reserved: Bytes::gib(5), scale_factor: 500 }.lendable(&nodes, &requests);
        lendable.into_iter().map(|size| size.as_f64() / Bytes::gib(1).as_f64()).collect()
    }

    #[test]
    fn a_node_lends_what_is_free_or_lent_above_its_share_of_the_reserve() {
        assert_eq!(lendable([100, 100], &[]), [72.5, 72.5]);
        assert_eq!(lendable([100, 100], &[(20, &[0, 1])]), [82.5, 82.5]);
        assert_eq!(lendable([100, 100], &[(20, &[1])]), [72.5, 92.5]);
    }

    #[test]
    fn a_full_node_lends_nothing_and_none_lends_more_than_it_has() {
        assert_eq!(lendable([0, 100], &[]), [0.0, 72.5]);
        assert_eq!(lendable([240, 100], &[(200, &[0])]), [250.0, 72.5]);
    }
}
