// What the server sends and takes. The calls are the methods of `Api` in ../api.py.

export type Side = "old" | "new";
export type Verdict = "passed" | "failed" | "not run";

export interface Card {
  id: string;
  title: string;
  status: "working" | "idle" | "finished" | "paused" | "blocked" | "over budget";
  runner: string;
  created: string;
  updated: string;
  step: number;
  commit: string;
  running: string | null;
  work: "empty" | "pending" | "conflict" | "merged" | null;
  behind: number | null;
  files: number;
  insertions: number;
  deletions: number;
  check: "passed" | "failed" | "stale" | null;
  overlaps: string[];
  parent: string | null;
  needs_user: boolean;
  notes: [kind: "failed" | "asks" | "runs" | "said" | "overlaps", text: string][];
  tunnels: [port: number, local: number][];
}

export interface Overview {
  version: number;
  environments: Card[];
  checkout: {
    /** `HEAD` if that is detached. */
    branch: string;
    unfinished: [operation: string, abort: string, conflicts: string] | null;
  };
  problems: string[];
}

export interface Settings {
  theme: "system" | "light" | "dark";
  layout: "split" | "unified";
  lists: boolean;
  keys: boolean;
}

export interface Session {
  project: string;
  chosen: string[];
  settings: Settings;
}

export interface Draft {
  path: string;
  side: Side;
  line: number;
  end_line: number;
  quote: string;
  text: string;
}

export interface Comment extends Omit<Draft, "end_line"> {
  end_line: number | null;
}

export interface Choice {
  version: string;
  is_whole: boolean;
  hunks: string[];
  count: number;
}

export interface StoredNotes {
  drafts: Record<string, Draft>;
  seen: Record<string, string>;
  chosen: Record<string, Choice>;
  message: string;
}

export interface Edits {
  drafts: Record<string, Draft | null>;
  seen: Record<string, string | null>;
  chosen: Record<string, Choice | null>;
  message: string | null;
}

export type Change = "added" | "modified" | "deleted" | "renamed";
export type FilePair = [path: string, oldPath: string | null, change: Change, version: string];

export interface Opened {
  id: string;
  step: number;
  commit: string;
  files: FilePair[];
  last_look: number | null;
}

export interface Line {
  kind: "context" | "added" | "removed";
  old: number | null;
  new: number | null;
  spans: [text: string, colour: string][];
  remark?: string;
}

export interface Hunk {
  id: string;
  header: string;
  lines: Line[];
  parts: string[];
}

export interface Picture {
  side: Side;
  url: string;
  caption: string;
}

export interface FileDiff {
  hunks: Hunk[];
  pictures: Picture[];
  summary: string;
  can_draw: boolean;
  length: number;
  is_crlf: boolean;
  autorun: string | null;
}

export interface Entry {
  step: number;
  kind: string;
  actor: string;
  who: string;
  headline: string;
  explanation: string;
  started: string;
  duration: string;
  failure: string;
  files: number;
  has_commit: boolean;
  reached: string[];
  refused: string[];
  tokens: number;
  usd: number;
}

export interface FileChange {
  path: string;
  change: Change;
}

export interface Detail {
  byline: string;
  texts: [title: string, text: string][];
  files: FileChange[];
  notes: string[];
}

export interface Thread {
  step: number;
  comments: Comment[];
  answers: Entry[];
}

export interface Spent {
  steps: number;
  seconds: number;
  tokens: number;
  usd: number;
}

export interface RefusedHost {
  rule: string;
  reason: string;
  step: number | null;
}

export interface Check {
  name: string;
  command: string;
  passed: boolean;
  exit_code: number | null;
  seconds: number;
  output: string;
  problem: string | null;
  notes: string[];
}

export interface Checks {
  commands: Record<string, string>;
  step: number | null;
  commit: string | null;
  verdicts: Record<string, Verdict>;
  output: string;
}

export interface MergeResult {
  files: FileChange[];
  commit: string | null;
  notes: string[];
  autorun: string[];
  checks: Check[];
}

export interface StoppedAtConflict {
  conflicts: string;
  advice: string[];
}

export type Outcome = MergeResult | StoppedAtConflict;

type Env = { env: string };
type View = { view: string };
type File = View & { index: number };

export interface Calls {
  session: [object, Session];
  overview: [{ after: number | null }, Overview];
  save_settings: [{ settings: Settings }, null];
  notes: [Env, StoredNotes];
  save_notes: [Env & { edits: Edits }, null];
  open_changes: [Env & { step: number | null }, Opened];
  open_range: [Env & { after: number; last: number }, Opened];
  open_since: [View & { after: number }, Opened];
  open_comparison: [Env & { other: string }, Opened];
  line_counts: [View, ([added: number, removed: number] | null)[]];
  file: [File & { is_asked_for: boolean }, FileDiff];
  whole_file: [File, Line[]];
  blame: [File & { line: number }, number | null];
  steps: [Env & { first: number; last: number }, Entry[]];
  step: [Env & { step: number }, Detail];
  running_output: [Env, string];
  spent: [Env, Spent];
  threads: [Env, Thread[]];
  refused_hosts: [Env, RefusedHost[]];
  checks: [Env, Checks];
  comment: [View & { drafts: Record<string, Draft>; message: string }, string[]];
  apply: [View & { into: string; files: number[] | null; hunks: string[] }, Outcome];
  merge: [View & { into: string; how: string; message: string; check: boolean }, Outcome];
  check: [View, Check[]];
  pause: [Env & { paused: boolean }, null];
  allow: [Env & { rule: string }, null];
  say: [Env & { text: string }, string[]];
  fork: [Env & { step: number; title: string }, string];
  rewind: [Env & { step: number }, string[]];
  losses: [Env, { checked_step: number; losses: string[]; files: FilePair[] }];
  discard: [Env & { checked_step: number }, null];
}

// The page's own types.

export type Child = Node | string | null | undefined | false | Child[];
export type Commands = Partial<Record<import("./keys.js").Command, () => unknown>>;

export interface Tab {
  element: HTMLElement;
  commands(): Commands;
  /** Called whenever it comes into view, with what follows its name in the address. */
  show(argument: string): void;
}
