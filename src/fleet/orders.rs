//! Steering a whole namespace: pausing every key, and draining hosts.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::hosts::HostSummary;
use super::outline::Outline;
use super::overview::Fleet;
use super::view::{Survey, View, views_of};
use crate::lock::rules::Edit;
use crate::lock::{Drain, Key, Link, MAX_DRAINED, Orders, Pause};
use crate::store::retry::retry_until;
use crate::store::{Fault, Result};

/// These work on any link, whatever its key. Each is done once it returns, and can be repeated if it fails.
impl Link {
    pub async fn orders(&mut self) -> Result<Orders> {
        retry_until(self.timing.give_up_after, async || self.read_orders().await).await
    }

    /// What is changed in a store that the namespace has left reaches no job.
    pub async fn refuse_if_departed(&mut self) -> Result<()> {
        let orders = self.orders().await?;
        if orders.departure.is_some() { orders.refuse_if_moving() } else { Ok(()) }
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

    /// The keys that `node` is running.
    pub async fn running_on(&mut self, node: &str) -> Result<Vec<Key>> {
        let (mut survey, mut keys) = (Survey::begin(self).await?, Vec::new());
        while let Some((key, view)) = survey.next(self).await? {
            keys.extend(view.is_ok_and(|view| view.is_running_on(node)).then_some(key));
        }
        Ok(keys)
    }

    /// The same, among `keys`.
    pub async fn still_running_on(&mut self, node: &str, keys: &[Key]) -> Result<Vec<Key>> {
        let mut views = views_of(self, keys.iter()).await?;
        views.retain(|_, view| view.as_ref().is_ok_and(|view| view.is_running_on(node)));
        Ok(views.into_keys().collect())
    }

    /// Changes the orders, and then copies them into every key.
    async fn order(&mut self, mut change: impl FnMut(&mut Orders, Timestamp) -> Result<()>) -> Result<()> {
        let orders = self
            .write_orders(|orders, now| orders.refuse_if_moving().and_then(|()| change(orders, now)))
            .await?;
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
        let mut survey = Survey::begin(self).await?;
        while let Some((key, view)) = survey.next(self).await? {
            // Nothing runs under a key that cannot be read.
            if view.is_err() {
                continue;
            }
            let copy = async |link: &mut Self| {
                link.update(&[], |txn| {
                    // Also if it has them already, as that may be so in only one store of a fallback.
                    txn.adopt(orders);
                    Ok(if txn.exists() { Edit::Commit(()) } else { Edit::Leave(()) })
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

impl View {
    fn is_running_on(&self, node: &str) -> bool {
        self.state.running().any(|holder| holder.run.node == node)
    }
}

impl Fleet {
    /// The jobs that `node` comes for, or ran last, and that no other working host comes for.
    pub fn stranded_by(&self, node: &str) -> Vec<Key> {
        let jobs_of = |is_wanted: &dyn Fn(&HostSummary) -> bool| -> BTreeSet<&str> {
            self.hosts
                .iter()
                .filter(|host| is_wanted(host))
                .flat_map(|host| &host.jobs)
                .map(String::as_str)
                .collect()
        };
        let ours = jobs_of(&|host| host.node == node);
        let covered = jobs_of(&|host| host.drained.is_none() && !host.silent);
        let is_stranded = |job: &&Outline| {
            let ran_here = job.runs.iter().any(|run| *run.node == *node && run.has_firing);
            (ran_here || ours.contains(job.key.as_str())) && !covered.contains(job.key.as_str())
        };
        self.outlines.iter().filter(is_stranded).map(|job| job.key.clone()).collect()
    }

    /// What has been ordered for the whole namespace, in a sentence each.
    pub fn orders_in_force(&self) -> Vec<String> {
        let Orders { pause, drained, .. } = &self.orders;
        let mut notes = Vec::from_iter(self.orders.refuse_if_moving().err().map(|why| why.to_string()));
        if let Some(pause) = pause.as_ref().filter(|pause| pause.holds_at(self.now)) {
            notes.push(format!("all jobs are paused by {}; `cronlock resume --all` lifts that", pause.node));
        }
        for (node, Drain { by, since }) in drained {
            notes.push(format!(
                "{node} was drained by {by} at {since:.0}; `cronlock undrain {node}` ends that"
            ));
        }
        notes
    }
}
