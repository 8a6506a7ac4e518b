"""Compares the clients' log with the agents' log. Each `check_` method yields the violations of one rule."""

from collections import Counter, defaultdict
from itertools import pairwise

from .agent import PYTHON_AGENT_ID, build_reply_chunks
from .bindings import LEGACY_BINDING
from .client_log import TERMINAL
from .installation import (
    LIMITED_AGENT_CONCURRENCY,
    LIMITED_AGENT_ID,
    MAX_OPEN_PER_PEER,
    PERMITTED_AGENTS,
    STREAM_MODES,
)


class Checker:
    def __init__(self, client_log, executions, cluster, max_open_counts, task_counters):
        self.log, self.executions = client_log, executions
        # Both identify replicas by process group.
        self.exit_times, self.paused_groups = cluster.exit_times, cluster.paused_groups
        self.outages, self.max_open_counts = cluster.outages, max_open_counts
        self.task_counters = task_counters
        self.messages = {(sent.peer, sent.message_id): sent for sent in client_log.messages}
        self.executions_by_task = defaultdict(list)
        for execution in executions:
            self.executions_by_task[execution.task_id].append(execution)

    def find_violations(self):
        rules = {
            "no acknowledged task is lost": self.check_durability,
            "no message runs twice": self.check_single_start,
            "a conversation runs in order and alone": self.check_conversation_order,
            "no terminal state changes": self.check_terminal_states,
            "no stream has a gap or a repeat": self.check_streams,
            "no task is left working": self.check_termination,
            "nothing reaches the wrong peer": self.check_peer_isolation,
            "a task runs only on the permitted agent that it named": self.check_grants,
            "an agent stays within its max_concurrency": self.check_agent_concurrency,
            "a peer stays within MAX_OPEN_PER_PEER": self.check_open_task_limit,
            "no deadlock or lock timeout reaches a peer": self.check_availability,
            "a resumable run survives its process": self.check_reattachment,
            "a reply has no gap or repeat": self.check_reply_text,
            "an outcome matches what the agent did": self.check_outcomes,
            "each finished task is counted once": self.check_task_counters,
            "every request gets a valid response": lambda: self.log.unexpected_responses,
        }
        return {rule: list(check()) for rule, check in rules.items()}

    def check_durability(self):
        for sent in self.log.messages:
            for task_id in sent.task_ids:
                if (sent.peer, task_id) not in self.log.final_views:
                    yield f"{sent.peer}'s task {task_id} is missing"

    def check_single_start(self):
        starts = Counter((each.peer, each.message_id) for each in self.executions if not each.is_resumed)
        tasks = Counter((peer, view.message_id) for (peer, _), view in self.log.final_views.items())
        for key in starts | tasks:
            if max(starts[key], tasks[key]) > 1:
                yield f"{key} has {starts[key]} starts and {tasks[key]} tasks"

    def check_conversation_order(self):
        conversations = defaultdict(list)
        for execution in self._filter_unfenced(self.executions):
            conversations[execution.peer, execution.context_id].append(execution)
        for executions in conversations.values():
            for earlier, later in pairwise(executions):
                if later.started_at < self._get_end_time(earlier):
                    yield f"{later} overlaps {earlier}"
                elif self._get_message(later).index < self._get_message(earlier).index:
                    yield f"{later} was sent before {earlier}"

    def check_terminal_states(self):
        for key, views in self.log.terminal_views.items():
            final_view = self.log.final_views.get(key)
            if final_view and not all(view.agrees_with(final_view) for view in views):
                yield f"{key} was reported as {views}, and is {final_view}"

    def check_streams(self):
        for sent, _, view in self._iter_outcomes():
            if not sent.events:
                continue
            event_ids, texts = [event.id for event in sent.events if event.id is not None], [""]
            for event in sent.events:
                texts.append((texts[-1] if event.append else "") + event.text)
            # Every intermediate text counts, because a later snapshot would hide a gap.
            has_gap = not all(map(view.text.startswith, texts))
            # The mode `whole` omits the events of deltas. For A2A 0.3, `auto` means `whole`.
            mode = STREAM_MODES[sent.peer]
            is_whole = mode == "whole" or (mode, sent.binding) == ("auto", LEGACY_BINDING)
            if event_ids != (sorted(set(event_ids)) if is_whole else [*range(1, len(event_ids) + 1)]):
                yield f"{sent.peer}'s {sent.binding} stream of {sent.message_id} had the ids {event_ids}"
            elif has_gap or (texts[-1], sent.events[-1].state) != (view.text, view.state):
                yield f"{sent.peer}'s {sent.binding} stream had {sent.events}, but the task is {view}"

    def check_termination(self):
        for key, view in self.log.final_views.items():
            if view.state not in TERMINAL:
                yield f"{key} is {view}"

    def check_peer_isolation(self):
        yield from self.log.leaks
        for task_id, count in Counter(task_id for _, task_id in self.log.final_views).items():
            if count > 1:
                yield f"{task_id} is listed for {count} peers"
        for (peer, task_id), view in self.log.final_views.items():
            if view.text and not view.text.startswith(f"{peer}/"):
                yield f"{peer}'s task {task_id} has the text {view.text!r}"
        sessions = {(each.session_key, each.peer, each.context_id) for each in self.executions}
        for key, count in Counter(key for key, _, _ in sessions).items():
            if count > 1:
                yield f"{count} conversations share the session key {key}"

    def check_grants(self):
        for execution in self.executions:
            if execution.agent_id not in (*PERMITTED_AGENTS[execution.peer], LIMITED_AGENT_ID):
                yield f"{execution.peer} has no grant for {execution}"
            elif execution.agent_id != (self._get_message(execution).tenant or PYTHON_AGENT_ID):
                yield f"{self._get_message(execution)} ran on {execution.agent_id}"

    def check_agent_concurrency(self):
        end_times = []
        for execution in self._filter_unfenced(self.executions):
            if execution.agent_id == LIMITED_AGENT_ID:
                end_times = [each for each in end_times if each > execution.started_at]
                end_times.append(self._get_end_time(execution))
                if len(end_times) > LIMITED_AGENT_CONCURRENCY:
                    yield f"{len(end_times)} runs overlap at the start of {execution}"

    def check_open_task_limit(self):
        for peer, count in self.max_open_counts.items():
            if count > MAX_OPEN_PER_PEER:
                yield f"{peer} had {count} unfinished tasks"

    def check_availability(self):
        """A peer would see a lock error as UNAVAILABLE. Any other error is an unexpected response."""
        for url, received_at, text in self.log.unavailable_errors:
            if not any(
                each.url == url and each.started_at <= received_at <= each.ended_at for each in self.outages
            ):
                yield f"{url} answered {text!r} at {received_at:.1f}, outside any injected outage"

    def check_reattachment(self):
        """The resumable checkpoint precedes all text, so a task that has text has committed it."""
        for sent, task_id, view in self._iter_outcomes():
            if sent.tenant not in ("", PYTHON_AGENT_ID) and view.text and view.state == "TASK_STATE_FAILED":
                yield f"{task_id} was not resumed: {view}"

    def check_reply_text(self):
        for sent, task_id, view in self._iter_outcomes():
            expected = "".join(build_reply_chunks(sent.peer, sent.message_id, sent.text))
            if view.text != (
                expected if view.state == "TASK_STATE_COMPLETED" else expected[: len(view.text)]
            ):
                yield f"{task_id} was sent {sent.text!r}, and is {view}"

    def check_outcomes(self):
        for sent, task_id, view in self._iter_outcomes():
            executions = self.executions_by_task[task_id]
            match view.state:
                case "TASK_STATE_COMPLETED" if not executions:
                    yield f"{task_id} is completed without a run: {view}"
                case "TASK_STATE_CANCELED" if not sent.canceled_at:
                    yield f"{task_id} is canceled, but no CancelTask succeeded"
                case "TASK_STATE_CANCELED" if any(
                    self._get_end_time(each) > sent.canceled_at for each in self._filter_unfenced(executions)
                ):
                    yield f"{task_id} was reported as canceled before its run stopped"
                case "TASK_STATE_FAILED" if (
                    "interrupted" not in view.reason and "shut down" not in view.reason
                ):
                    yield f"{task_id} failed for a reason that no injected fault causes: {view}"

    def check_task_counters(self):
        views = self.log.final_views.items()
        expected = Counter((peer, view.state) for (peer, _), view in views if view.state in TERMINAL)
        for key in expected | self.task_counters:
            if expected[key] != self.task_counters[key]:
                yield f"{key} has {expected[key]} tasks, and its counters sum to {self.task_counters[key]}"

    def _iter_outcomes(self):
        for sent in self.log.messages:
            for task_id in sent.task_ids:
                if view := self.log.final_views.get((sent.peer, task_id)):
                    yield sent, task_id, view

    def _filter_unfenced(self, executions):
        """Omit those that were taken from a paused replica: they can run until it detects its lease loss."""
        for execution in executions:
            view = self.log.final_views.get((execution.peer, execution.task_id))
            was_resumed = execution is not self.executions_by_task[execution.task_id][-1]
            was_taken = was_resumed or (view and "interrupted" in view.reason)
            if not (execution.process_group in self.paused_groups and was_taken):
                yield execution

    def _get_end_time(self, execution):
        return min(execution.ended_at, self.exit_times.get(execution.process_group, execution.ended_at))

    def _get_message(self, execution):
        return self.messages[execution.peer, execution.message_id]
