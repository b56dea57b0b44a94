//! Whatever answers queries.

use std::{mem, sync::Arc};

use profd_profile::{FlameGraph, FlameGraphOptions, Profile, Table, TableOptions, View};

use crate::{
    change::Change,
    coverage::Coverage,
    detection, engine,
    error::Result,
    labels::{Labels, LabelsOptions},
    request::{LabelFilter, Query},
    scan::Scan,
    summary::{Answer, Summary},
    timeline::{Timeline, TimelineOptions},
};

/// The history of a host, a collector's database, a remote server, many hosts, or files.
pub trait ProfileSource: Send + Sync {
    /// Builds the profile, and gives what `analysis` makes of it. That runs where it may block, and
    /// within the source's limits on memory.
    fn analyze<T: Send + 'static>(
        &self,
        query: &Query,
        labels: &LabelFilter,
        analysis: impl Fn(&mut Profile, &Summary) -> T + Send + Sync + 'static,
    ) -> impl Future<Output = Result<Answer<T>>> + Send;

    /// The names of the labels, or the values of one.
    fn labels(
        &self,
        query: &Query,
        options: &LabelsOptions,
    ) -> impl Future<Output = Result<Labels>> + Send;

    /// The totals in each step of the range.
    fn timeline(
        &self,
        query: &Query,
        options: &TimelineOptions,
    ) -> impl Future<Output = Result<Timeline>> + Send;

    /// How much of the range has history. It reads no samples.
    fn coverage(&self, query: &Query) -> impl Future<Output = Result<Coverage>> + Send;

    /// The steps and spikes in the range, without their functions. [`explain`](crate::explain) adds those.
    fn changes(&self, query: &Query) -> impl Future<Output = Result<Answer<Vec<Change>>>> + Send;

    /// The samples as one profile.
    fn profile(
        &self,
        query: &Query,
        labels: &LabelFilter,
    ) -> impl Future<Output = Result<Answer>> + Send {
        self.analyze(query, labels, |profile, _| mem::take(profile))
    }

    /// The samples, added up by some keys.
    fn table(
        &self,
        query: &Query,
        view: &View,
        options: &TableOptions,
    ) -> impl Future<Output = Result<Answer<Table>>> + Send {
        let labels = LabelFilter::shown(query.criteria.profile_type, options.labels());
        let (view, options) = (view.clone(), options.clone());
        let table = move |profile: &mut Profile, _: &Summary| {
            mem::take(profile).viewed(&view).table(&options)
        };
        async move {
            let mut answer = self.analyze(query, &labels, table).await?;
            answer.summary.narrow_to(&answer.content.overview);
            Ok(answer)
        }
    }

    /// The widest frames.
    fn flame_graph(
        &self,
        query: &Query,
        view: &View,
        options: &FlameGraphOptions,
    ) -> impl Future<Output = Result<Answer<FlameGraph>>> + Send {
        let roots = ["comm"].into_iter().chain(options.group_by.iter().map(String::as_str));
        let labels = LabelFilter::shown(query.criteria.profile_type, roots);
        let (view, options) = (view.clone(), options.clone());
        let graph =
            move |it: &mut Profile, _: &Summary| mem::take(it).viewed(&view).flame_graph(&options);
        async move {
            let mut answer = self.analyze(query, &labels, graph).await?;
            answer.summary.narrow_to(&answer.content.overview);
            Ok(answer)
        }
    }
}

/// A place that holds samples.
pub trait Store: Send + Sync {
    /// Runs `read` on what the query selects. It may do so again, if that gives a better answer.
    fn scan<T: Send + 'static>(
        &self,
        query: Query,
        read: Arc<impl Fn(&mut dyn Scan, &Query) -> Result<T> + Send + Sync + 'static>,
    ) -> impl Future<Output = Result<T>> + Send;
}

impl<S: Store> ProfileSource for S {
    fn analyze<T: Send + 'static>(
        &self,
        query: &Query,
        labels: &LabelFilter,
        analysis: impl Fn(&mut Profile, &Summary) -> T + Send + Sync + 'static,
    ) -> impl Future<Output = Result<Answer<T>>> + Send {
        let labels = labels.clone();
        let read = move |scan: &mut dyn Scan, query: &Query| {
            Ok(engine::profile(scan, query, &labels)?.analyzed(&analysis))
        };
        self.scan(query.clone(), Arc::new(read))
    }

    fn labels(
        &self,
        query: &Query,
        options: &LabelsOptions,
    ) -> impl Future<Output = Result<Labels>> + Send {
        let options = options.clone();
        let read = move |scan: &mut dyn Scan, _: &Query| engine::labels(scan, &options);
        self.scan(query.clone(), Arc::new(read))
    }

    fn timeline(
        &self,
        query: &Query,
        options: &TimelineOptions,
    ) -> impl Future<Output = Result<Timeline>> + Send {
        let options = options.clone();
        let read =
            move |scan: &mut dyn Scan, query: &Query| engine::timeline(scan, query, &options);
        self.scan(query.clone(), Arc::new(read))
    }

    fn coverage(&self, query: &Query) -> impl Future<Output = Result<Coverage>> + Send {
        self.scan(query.clone(), Arc::new(engine::coverage))
    }

    fn changes(&self, query: &Query) -> impl Future<Output = Result<Answer<Vec<Change>>>> + Send {
        self.scan(query.clone(), Arc::new(detection::find))
    }
}
