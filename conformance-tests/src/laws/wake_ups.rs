//! C1 and C2: a future is woken, and a lease comes back, whatever other host code is doing.

use std::{
    pin::pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
};

use super::support::*;

register! {
    c2_a_blocked_callback_starves_no_await_and_no_lease [unseeded];
    c2_a_slow_drop_of_a_kept_value_starves_no_await_and_no_lease [unseeded];
    c2_a_token_with_a_task_and_a_lease_wakes_its_executor;
    c2_a_token_with_a_task_and_a_lease_wakes_its_executor_without_a_worker [manual];
    c1_a_callback_may_await_a_download_of_any_size;
}

/// What lets some of a future's work end.
type Release = Box<dyn FnOnce()>;

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Awaits `future`, and polls it only when it was woken. Each release comes once it sleeps, or keeps waking itself.
fn await_across<B: Backend, F: Future>(rig: &Rig<B>, future: F, releases: Vec<Release>) -> Result<F::Output> {
    let (bell, rings) = mpsc::channel();
    let (waker, mut future) = (Waker::from(Arc::new(Bell(bell))), pin!(future));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    waker.wake_by_ref();
    for release in releases {
        for _ in 0..5 {
            if rings.try_iter().count() > 0 {
                assert!(poll().is_pending(), "it ended before its work");
            }
            rig.settle()?;
        }
        release();
    }
    loop {
        rings.recv().unwrap();
        if let Poll::Ready(output) = poll() {
            return Ok(output);
        }
    }
}

fn held<B: Backend>(rig: &Rig<B>, queue: &Queue<B>) -> Result<Release> {
    let gate = rig.hold(queue)?;
    Ok(Box::new(|| gate.open()))
}

/// Each kind of wait ends, though it began before its work did.
fn assert_served<B: Backend>(rig: &Rig<B>, queue: &Queue<B>) -> Verdict {
    let (pool, x) = (rig.event_pool(1, EventKind::Plain)?, queue.upload(&[7_u32])?);
    let open = held(rig, queue)?;
    await_across(rig, queue.token()?, vec![open])??;

    let (open, token, kept) = (held(rig, queue)?, queue.token()?, Arc::new(()));
    token.keep(kept.clone());
    await_across(rig, token, vec![open])??;
    assert_eq!(Arc::strong_count(&kept), 1);

    let open = held(rig, queue)?;
    assert_eq!(await_across(rig, queue.download(&x)?, vec![open])??, [7]);

    let open = held(rig, queue)?;
    queue.token()?.hold_lease(pool.acquire()?);
    let lease = await_across(rig, pool.acquire_async(), vec![open])??;

    let open = held(rig, queue)?;
    queue.token()?.hold_lease(lease);
    open();
    Ok(pool.acquire().map(drop)?)
}

fn c2_a_blocked_callback_starves_no_await_and_no_lease<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, free], (began, has_begun)) = (rig.queues(["stalled", "free"])?, mpsc::channel());
    let _gate = rig.hold(&stalled)?;
    free.notify(move |_| {
        began.send(()).unwrap();
        stalled.synchronize().unwrap();
    });
    has_begun.recv().unwrap();
    assert_served(rig, &free)
}

/// Its drop says that it has begun, and lasts until the other end of the receiver is gone.
struct SlowDrop(mpsc::Sender<()>, mpsc::Receiver<()>);

impl Drop for SlowDrop {
    fn drop(&mut self) {
        let _ = (self.0.send(()), self.1.recv());
    }
}

fn c2_a_slow_drop_of_a_kept_value_starves_no_await_and_no_lease<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("work")?;
    for hold in [Token::keep as fn(&Token, SlowDrop), Token::hold_guard] {
        let ((began, has_begun), (_release, released)) = (mpsc::channel(), mpsc::channel());
        let gate = rig.hold(&queue)?;
        hold(&queue.token()?, SlowDrop(began, released));
        gate.open();
        has_begun.recv().unwrap();
        assert_served(rig, &queue)?;
    }
    Ok(())
}

fn c2_a_token_with_a_task_and_a_lease_wakes_its_executor<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, pool) = (rig.queue("work")?, rig.event_pool(1, EventKind::Plain)?);
    for (is_task_the_parent, ends_task_first) in [(false, false), (false, true), (true, false), (true, true)] {
        let (open, (finish, finished)) = (held(rig, &queue)?, mpsc::channel());
        let (work, task) = (queue.token()?, Token::spawn(move || finished.recv().map_err(Error::other))?);
        let token = if is_task_the_parent { task.with_child(work) } else { work.with_child(task) };
        token.hold_lease(pool.acquire()?);
        let finish: Release = Box::new(move || finish.send(()).unwrap());
        await_across(rig, token, if ends_task_first { vec![finish, open] } else { vec![open, finish] })??;
        assert_eq!(rig.counters().held_leases, 0);
    }
    Ok(())
}

fn c2_a_token_with_a_task_and_a_lease_wakes_its_executor_without_a_worker<B: Backend>(rig: &Rig<B>) -> Verdict {
    c2_a_token_with_a_task_and_a_lease_wakes_its_executor(rig)
}

fn c1_a_callback_may_await_a_download_of_any_size<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("work")?;
    // One slot, several, and a snapshot.
    for bytes in [16, (2 << 20) + 1, (16 << 20) + 1] {
        let (values, (sender, found)) = (vec![7_u8; bytes], mpsc::channel());
        let (x, same) = (queue.upload(&values)?, queue.clone());
        queue.notify(move |_| sender.send(same.download(&x).and_then(block_on)).unwrap());
        queue.synchronize_callbacks()?;
        assert!(found.recv().unwrap()? == values);
    }
    Ok(())
}
