//! `comment`: one comment for each stack on a pull request, and a status for the commit.

use tfrelay_core::base::ids::{RunId, StackName};

use crate::{
    error::{Code, Result},
    forge::{CommitStatus, Forge, PostedComment, PullRequest, State, User, ci::CiJob},
    job::Job,
    outcome::{NONE, Outcome, Status},
    report::{
        comment::{Comment, Label},
        summary::Summary,
    },
    request::CommentRequest,
    store::Store,
    text,
};

/// One commit of a pull request.
pub(super) struct Subject<'a> {
    job: &'a Job,
    forge: Forge<'a>,
    pub pull_request: PullRequest,
    commit: String,
}

pub(super) async fn comment(job: &Job, request: &CommentRequest) -> Result<Outcome> {
    let run_id = &request.run_id;
    let post = async {
        let subject = Subject::find(job, request.pull_request, &request.commit).await?;
        let summary = job.summary(run_id).await?;
        subject
            .post(
                &Label::new(
                    request.stack.as_ref().map(StackName::to_string),
                    Some(&summary),
                ),
                run_id,
                &summary,
                true,
            )
            .await
    };
    in_progress_if_rate_limited(run_id, post.await)
}

/// A limit that outlasts the invocation is waited out in the next.
pub(super) fn in_progress_if_rate_limited(
    run_id: &RunId,
    result: Result<Outcome>,
) -> Result<Outcome> {
    match result {
        Err(error) if error.code == Code::RateLimited => {
            Ok(Outcome::in_progress(run_id, &format!("{}.", error.cause)))
        }
        other => other,
    }
}

impl<'a> Subject<'a> {
    pub async fn find(job: &'a Job, number: usize, commit: &str) -> Result<Self> {
        let commit = commit.trim().to_lowercase();
        if !(7..=64).contains(&commit.len())
            || !commit.chars().all(|letter| letter.is_ascii_hexdigit())
        {
            let cause = format!(
                "commit {:?} is not a commit's id",
                text::shorten(&commit, 100)
            );
            return Err(Code::InvalidRequest
                .error(cause, "Give its hash, as `git rev-parse HEAD` prints it."));
        }
        let forge = Forge::from_env(&job.aws, &job.log, &job.budget.shutdown.drain).await?;
        let pull_request = forge.pull_request(number).await?;
        let commit = if pull_request.head.starts_with(&commit) {
            pull_request.head.clone()
        } else {
            commit
        };
        Ok(Self {
            job,
            forge,
            pull_request,
            commit,
        })
    }

    pub async fn set_status(
        &self,
        label: &Label,
        state: State,
        description: String,
        link: Option<&str>,
    ) -> Result<Option<User>> {
        let status = CommitStatus {
            commit: &self.commit,
            name: label.status_name(),
            state,
            description,
            link,
        };
        self.forge.set_status(&self.pull_request, &status).await
    }

    pub async fn post(
        &self,
        label: &Label,
        run_id: &RunId,
        summary: &Summary,
        has_report: bool,
    ) -> Result<Outcome> {
        let link = if has_report {
            self.link(run_id).await
        } else {
            None
        };
        let is_public = self.forge.is_public().await?;
        let comment = Comment {
            label,
            commit: &self.commit,
            link: link.as_deref(),
            summary,
            is_public,
        };
        let state = if comment.passes() {
            State::Success
        } else {
            State::Failure
        };
        let (own, refusal) = match self
            .set_status(label, state, comment.description(), comment.link)
            .await
        {
            Ok(creator) => (creator, None),
            Err(error) if error.code == Code::RateLimited => return Err(error),
            Err(error) => (None, Some(error)),
        };
        let own = if own.is_some() {
            own
        } else {
            self.forge.token_owner().await.ok()
        };
        let number = self.pull_request.number;
        let is_written = self
            .write(
                label,
                own,
                &comment.body(self.forge.kind().longest_comment()),
            )
            .await?;
        if let Some(error) = refusal {
            return Err(error.noting(
                is_written.then(|| format!("The comment on pull request {number} is posted.")),
            ));
        }
        let done = if is_written {
            format!("Commented on pull request {number}")
        } else {
            format!(
                "Only set the status, since {} is not the head of pull request {number}",
                self.commit
            )
        };
        Ok(Outcome {
            run_id: run_id.to_owned(),
            digest: NONE.into(),
            report_url: link.clone().unwrap_or(NONE.into()),
            ..summary.outcome.with(
                Status::Commented,
                &format!("{done}. {}", comment.description()),
            )
        })
    }

    /// Nobody can open a report in a CI machine's folder, so the job's page stands for it.
    async fn link(&self, run_id: &RunId) -> Option<String> {
        match &self.job.store {
            Store::Bucket(_) => Some(self.job.store.report_link(run_id).await),
            Store::Folder(_) => CiJob::find()?.page,
        }
    }

    /// `false` if the comment is left to a later commit. `own` is the token's user, if the forge has told.
    async fn write(&self, label: &Label, own: Option<User>, body: &str) -> Result<bool> {
        let (forge, number) = (&self.forge, self.pull_request.number);
        let first = async |own: Option<User>| {
            let is_ours = |comment: &PostedComment| {
                own.is_some() && comment.user == own && label.marks(&comment.body)
            };
            forge
                .comments(number, is_ours)
                .await
                .map(|ours| ours.into_iter().next())
        };
        let edit = async |existing: PostedComment| {
            // No forge has a conditional edit, so the head is read right before each try.
            let if_head = async || {
                let is_head = forge.pull_request(number).await?.head == self.commit;
                if is_head {
                    forge
                        .write_comment(number, Some(existing.id), body)
                        .await
                        .map(|_| true)
                } else {
                    Ok(false)
                }
            };
            forge.repeating(if_head).await
        };
        if let Some(existing) = first(own).await? {
            return edit(existing).await;
        }
        let made = forge
            .repeating(async || forge.write_comment(number, None, body).await)
            .await?;
        // Another job may have made one meanwhile, or a try whose reply was lost. Or only this comment tells which
        // user the token is. The oldest stays.
        match first(own.or(made.user))
            .await?
            .filter(|oldest| oldest.id < made.id)
        {
            Some(oldest) => {
                forge.delete_comment(number, made.id).await?;
                edit(oldest).await
            }
            None => Ok(true),
        }
    }
}
