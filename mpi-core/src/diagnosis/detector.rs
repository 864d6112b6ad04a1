//! The ranks' talk about hangs, over the control channel.
//!
//! A rank whose wait lingers nudges its superior, and the nudges merge on their way up the tree.
//! The highest rank that answers, normally rank 0, holds the [`Inquiry`]. Nothing here is sent
//! twice: a wait that goes on nudges again.

use super::inquiry::{Inquiry, Step};
use super::other_jobs::{Body, Post, Routed};
use super::survey::{Occasion, Outbox, Question, Survey, TIMEOUT, unboxed};
use super::{Detail, Members, Snapshot, tree};
use crate::jobs::Jobs;
use crate::report::Report;
use crate::time::Instant;
use fabric_trait::Rank;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::Duration;

/// The least time from the end of one inquiry to the start of the next.
const PAUSE: Duration = Duration::from_secs(1);
/// The most rounds that one rank serves at once.
const SURVEYS: usize = 64;

/// What detectors say to each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Asks for an inquiry, and with `stalled` for a report even if nothing is proved.
    Nudge { stalled: bool },
    /// The nudge is now the sender's to pass on.
    Heard,
    /// Asks for the snapshots of the ranks from the recipient up to `end`.
    Ask { question: Question, end: u32 },
    /// One snapshot on its way to the asker. With `last`, no more come from this branch.
    Answer { asker: Rank, round: u32, snapshot: Option<Box<Snapshot>>, last: bool },
    /// Between the asker and another job.
    Routed(Routed),
}

/// A wish for an inquiry, until a superior takes it over.
struct Wish {
    stalled: bool,
    /// The superiors that have been nudged.
    tried: usize,
    due: Instant,
}

#[derive(Default)]
pub(super) struct Detector {
    rank: Rank,
    size: u32,
    wish: Option<Wish>,
    /// Other ranks' rounds.
    serving: Vec<Survey>,
    asking: Option<(Survey, Inquiry)>,
    /// The round for `keel status`, which runs beside any inquiry.
    canvassing: Option<Survey>,
    /// Rounds in this job for askers in others.
    deputising: Vec<(Survey, Routed)>,
    rounds: u32,
    rested: Instant,
    /// A report that ends the job has been made.
    concluded: bool,
    /// A stall has been reported that only a signal could end.
    has_doubted: bool,
    pub outbox: Outbox,
    pub post: Post,
    pub reports: VecDeque<Report>,
}

/// Gives this rank's snapshot in answer to a question.
pub(super) type Witness<'a> = &'a mut dyn FnMut(&Question) -> Snapshot;

impl Detector {
    pub fn new(rank: Rank, size: u32) -> Self {
        Self { rank, size, ..Self::default() }
    }

    /// Sees to it that an inquiry starts soon.
    pub fn suspect(&mut self, stalled: bool, now: Instant) {
        if self.wish.as_ref().is_none_or(|wish| stalled && !wish.stalled) {
            self.wish = Some(Wish { stalled, tried: 0, due: now });
        }
    }

    /// Every rank's snapshot, once a round for them is over. It starts one if there is none.
    pub fn canvass(&mut self, now: Instant, witness: Witness) -> Option<Vec<Snapshot>> {
        if self.canvassing.is_none() {
            let silent = Members::default();
            self.canvassing =
                Some(self.open(Detail::Everything, Occasion::Status, silent, now, witness));
        }
        let survey = self.canvassing.take_if(|survey| survey.widen(now, &mut self.post))?;
        Some(unboxed(survey.answers))
    }

    pub fn receive(&mut self, from: Rank, message: Message, now: Instant, witness: Witness) {
        match message {
            Message::Nudge { stalled } => {
                self.outbox.push_back((from, Message::Heard));
                self.suspect(stalled, now);
            }
            Message::Heard => drop(self.wish.take_if(|wish| wish.tried > 0)),
            Message::Ask { question, end } if self.serving.len() < SURVEYS => {
                let own = Box::new(self.testify(&question, witness));
                let mut survey = Survey::new(question, Some(from));
                survey.ask(self.rank.0 + 1..end.min(self.size), now, &mut self.outbox);
                survey.pass_on(Some(own), &mut self.outbox);
                self.serving.push(survey);
            }
            Message::Ask { .. } => {}
            Message::Routed(routed) => self.on_routed(routed, now, witness),
            Message::Answer { asker, round, mut snapshot, last } => {
                let own = self.asking.as_mut().map(|(survey, _)| survey).into_iter();
                let own = own.chain(self.deputising.iter_mut().map(|(survey, _)| survey));
                for survey in self.serving.iter_mut().chain(own).chain(&mut self.canvassing) {
                    if (survey.question.asker, survey.question.round) == (asker, round) {
                        survey.hear(from, last, now);
                        survey.pass_on(snapshot.take(), &mut self.outbox);
                    }
                }
            }
        }
        self.advance(now, witness);
    }

    fn on_routed(&mut self, routed: Routed, now: Instant, witness: Witness) {
        let Some(routed) = routed.pass_on(&mut self.post) else { return };
        match routed.body {
            Body::Ask(detail) if self.deputising.len() < SURVEYS => {
                let survey = self.open(detail, Occasion::Status, Members::default(), now, witness);
                self.deputising.push((survey, routed));
            }
            Body::Ask(_) => {}
            Body::Answer(_) => {
                let own = self.asking.as_mut().map(|(survey, _)| survey).into_iter();
                let asked =
                    own.chain(&mut self.canvassing).find(|it| it.question.round == routed.round);
                if let Some(reach) = asked.and_then(|survey| survey.reach.as_mut()) {
                    reach.hear(routed);
                }
            }
        }
    }

    pub fn tick(&mut self, now: Instant, witness: Witness) {
        let own = self.asking.as_mut().map(|(survey, _)| survey).into_iter();
        let own = own.chain(self.deputising.iter_mut().map(|(survey, _)| survey));
        for survey in self.serving.iter_mut().chain(own).chain(&mut self.canvassing) {
            survey.go_round(now, &mut self.outbox);
        }
        self.advance(now, witness);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let own = self.asking.as_ref().map(|(survey, _)| survey);
        let wish = self.wish.as_ref().filter(|_| own.is_none() && !self.concluded);
        let own = own.into_iter().chain(self.deputising.iter().map(|(survey, _)| survey));
        let surveys =
            self.serving.iter().chain(own).chain(&self.canvassing).filter_map(Survey::deadline);
        surveys.chain(wish.map(|wish| wish.due)).min()
    }

    fn advance(&mut self, now: Instant, witness: Witness) {
        self.serving.retain(|survey| !survey.is_done());
        for (survey, question) in self.deputising.extract_if(.., |(survey, _)| survey.is_done()) {
            question.answer(unboxed(survey.answers), &mut self.post);
        }
        self.canvassing.iter_mut().for_each(|survey| _ = survey.widen(now, &mut self.post));
        if self.asking.is_none() && !self.concluded {
            self.pursue_wish(now, witness);
        }
        while let Some((survey, inquiry)) =
            self.asking.take_if(|(survey, _)| survey.widen(now, &mut self.post))
        {
            self.finish_round(survey, inquiry, now, witness);
        }
    }

    fn pursue_wish(&mut self, now: Instant, witness: Witness) {
        let Some(wish) = self.wish.as_mut().filter(|wish| wish.due <= now) else { return };
        if let Some(&superior) = tree::superiors(self.rank, self.size).get(wish.tried) {
            self.outbox.push_back((superior, Message::Nudge { stalled: wish.stalled }));
            wish.tried += 1;
            wish.due = now + TIMEOUT;
        } else if now < self.rested {
            wish.due = self.rested;
        } else {
            // A stall stays wished for until the round that describes it.
            self.wish.take_if(|wish| !wish.stalled);
            self.start_round(Inquiry::Glance, Default::default(), now, witness);
        }
    }

    fn testify(&mut self, question: &Question, witness: Witness) -> Snapshot {
        self.wish.take_if(|wish| wish.stalled && question.occasion == Occasion::Stall);
        witness(question)
    }

    fn open(
        &mut self,
        detail: Detail,
        occasion: Occasion,
        silent: Members,
        now: Instant,
        witness: Witness,
    ) -> Survey {
        self.rounds = self.rounds.wrapping_add(1);
        let question = Question { asker: self.rank, round: self.rounds, detail, occasion, silent };
        let own = self.testify(&question, witness);
        let mut survey = Survey::new(question, None);
        survey.answers.insert(self.rank, own.into());
        survey.ask(0..self.rank.0, now, &mut self.outbox);
        survey.ask(self.rank.0 + 1..self.size, now, &mut self.outbox);
        survey
    }

    /// With what the round before it found: who is silent, and which jobs there are.
    fn start_round(
        &mut self,
        inquiry: Inquiry,
        (silent, jobs): (Members, Option<Jobs>),
        now: Instant,
        witness: Witness,
    ) {
        let for_stall = matches!(inquiry, Inquiry::DescribeStall);
        let occasion = if for_stall { Occasion::Stall } else { Occasion::Inquiry };
        let mut survey = self.open(inquiry.detail(), occasion, silent, now, witness);
        survey.jobs = jobs;
        self.asking = Some((survey, inquiry));
    }

    fn finish_round(&mut self, survey: Survey, inquiry: Inquiry, now: Instant, witness: Witness) {
        self.rested = now + PAUSE;
        let silent = (0..self.size).map(Rank).filter(|rank| !survey.answers.contains_key(rank));
        let found = (silent.collect(), survey.reach.map(|reach| reach.jobs));
        match inquiry.conclude(self.size, unboxed(survey.answers)) {
            Step::Next(inquiry) => self.start_round(inquiry, found, now, witness),
            Step::Report(report) => {
                self.concluded |= report.verdict.ends_job();
                self.reports.push_back(report);
            }
            Step::Doubt(report) if !self.has_doubted => {
                self.has_doubted = true;
                self.reports.push_back(report);
            }
            Step::Nothing | Step::Doubt(_)
                if self.wish.as_ref().is_some_and(|wish| wish.stalled) =>
            {
                self.start_round(Inquiry::DescribeStall, found, now, witness);
            }
            Step::Nothing | Step::Doubt(_) => {}
        }
    }
}
