//! Steering a whole namespace: pausing every key, and draining hosts.

use std::time::Duration;

use jiff::Timestamp;

use super::view::survey;
use crate::lock::rules::Edit;
use crate::lock::{Drain, Key, Link, MAX_DRAINED, Orders, Pause, Run};
use crate::store::retry::retry_until;
use crate::store::{Fault, Result};

/// These work on any link, whatever its key. Each is done once it returns, and can be repeated if it fails.
impl Link {
    pub async fn orders(&mut self) -> Result<Orders> {
        retry_until(self.timing.give_up_after, async || self.read_orders().await).await
    }

    pub async fn pause_all(
        &mut self,
        node: &str,
        span: Option<Duration>,
        reason: Option<&str>,
    ) -> Result<()> {
        self.order(|orders, now| {
            orders.pause = Some(Pause { is_of_all: true, ..Pause::new(node, now, span, reason) });
            Ok(())
        })
        .await
    }

    /// Returns whether all keys were paused. Those with a pause of their own stay so.
    pub async fn resume_all(&mut self) -> Result<bool> {
        let mut was_paused = false;
        self.order(|orders, now| {
            was_paused |= orders.pause.take().is_some_and(|pause| pause.holds_at(now));
            Ok(())
        })
        .await?;
        Ok(was_paused)
    }

    pub async fn drain(&mut self, node: &str, by: &str) -> Result<()> {
        self.order(|orders, since| {
            orders.drained.entry(node.into()).or_insert_with(|| Drain { by: by.into(), since });
            if orders.drained.len() > MAX_DRAINED {
                return Err(Fault::refused(format!(
                    "{MAX_DRAINED} hosts are drained, which is the most; `cronlock undrain` those that are gone"
                )));
            }
            Ok(())
        })
        .await
    }

    /// Returns whether the node was drained.
    pub async fn undrain(&mut self, node: &str) -> Result<bool> {
        let mut was_drained = false;
        self.order(|orders, _| {
            was_drained |= orders.drained.remove(node).is_some();
            Ok(())
        })
        .await?;
        Ok(was_drained)
    }

    /// What a node is running, over all keys.
    pub async fn runs_on(&mut self, node: &str) -> Result<Vec<(Key, Run)>> {
        let mut runs = Vec::new();
        for (key, view) in survey(&mut *self.store, self.timing.give_up_after).await? {
            let holders = view.iter().flat_map(|view| view.state.running());
            runs.extend(holders.filter(|it| it.run.node == node).map(|it| (key.clone(), it.run.clone())));
        }
        Ok(runs)
    }

    /// Changes the orders, and then copies them into every key.
    async fn order(&mut self, change: impl FnMut(&mut Orders, Timestamp) -> Result<()>) -> Result<()> {
        let orders = self.write_orders(change).await?;
        self.spread(&orders).await
    }

    pub(super) async fn write_orders(
        &mut self,
        mut change: impl FnMut(&mut Orders, Timestamp) -> Result<()>,
    ) -> Result<Orders> {
        self.at(Key::orders(), async |link| {
            link.update(&[], |txn| txn.order(&mut change).map(Edit::Commit)).await
        })
        .await
    }

    pub(super) async fn spread(&mut self, orders: &Orders) -> Result<()> {
        for (key, view) in survey(&mut *self.store, self.timing.give_up_after).await? {
            // Nothing runs under a key that cannot be read.
            if view.is_err() {
                continue;
            }
            let copy = async |link: &mut Self| {
                link.update(&[], |txn| {
                    Ok(if txn.exists() && txn.adopt(orders) { Edit::Commit(()) } else { Edit::Leave(()) })
                })
                .await
            };
            self.at(key, copy).await?;
        }
        Ok(())
    }

    /// Does `work` on another key, over the same connection.
    pub(super) async fn at<T>(&mut self, key: Key, work: impl AsyncFnOnce(&mut Self) -> T) -> T {
        let ours = std::mem::replace(&mut self.key, key);
        let result = work(self).await;
        self.key = ours;
        result
    }
}
