//! T4: awaiting never blocks, and is safe to cancel.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
    time::Duration,
};

use tokio::{runtime, time::timeout};

use super::support::*;

register! {
    t4_a_token_that_loses_a_select_can_be_awaited_again<S, T>;
    t4_a_timeout_cancels_the_wait_and_not_the_work;
    t4_an_aborted_task_releases_what_it_held_only_after_the_work;
    t4_a_forgotten_future_holds_up_no_other<S, T>;
    t4_a_pending_future_is_woken_through_its_latest_waker<S, T> [unseeded];
    t4_a_host_task_with_a_stream_child_needs_no_worker<S, T> [manual];
    t4_many_tasks_await_on_several_threads [unseeded];
}

/// With one thread, a poll that blocked would stop everything.
fn on_tokio<T>(future: impl Future<Output = T>) -> T {
    runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

fn t4_a_token_that_loses_a_select_can_be_awaited_again<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let [slow, fast] = rig.streams::<S, 2>(["slow", "fast"])?;
    let gate = rig.hold(&slow)?;
    slow.put(&rig.cells, 0, 7)?;
    let (mut loser, winner) = (T::token(&slow, rig.reactor())?, T::token(&fast, rig.reactor())?);
    on_tokio(async {
        tokio::select! {
            biased;
            outcome = &mut loser => panic!("work behind a gate ended with {outcome:?}"),
            outcome = winner => outcome?,
        }
        gate.open();
        loser.await
    })?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn t4_a_timeout_cancels_the_wait_and_not_the_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("slow")?, rig.pinned::<u32>(4)?, ready(rig)?);
    let (gate, soon) = (rig.hold(&queue)?, Duration::from_millis(2));
    queue.fill(&mut x, 7)?;
    queue.copy(&x, &mut host)?;
    on_tokio(async {
        let mut kept = queue.download(&x)?;
        assert!(timeout(soon, queue.token()?).await.is_err());
        assert!(timeout(soon, queue.download(&x)?).await.is_err());
        assert!(timeout(soon, host.write_async()).await.is_err());
        assert!(timeout(soon, &mut kept).await.is_err());
        gate.open();
        assert_eq!((kept.await?, host.read_async().await?.to_vec()), (vec![7; 4], vec![7; 4]));
        Ok(())
    })
}

fn t4_an_aborted_task_releases_what_it_held_only_after_the_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, log) = (rig.queue("slow")?, Log::new());
    let gate = rig.hold(&queue)?;
    let token = queue.token()?;
    token.keep(Noted("value", log.clone()));
    on_tokio(async {
        let task = tokio::spawn(token);
        tokio::time::sleep(Duration::from_millis(2)).await;
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    });
    assert!(log.entries().is_empty());
    gate.open();
    rig.reactor().synchronize()?;
    assert_eq!(log.entries(), ["value"]);
    Ok(())
}

fn t4_a_forgotten_future_holds_up_no_other<B: Backend, S: Subject<B>, T: Implementation>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    let gate = rig.hold(&stream)?;
    let mut forgotten = T::token(&stream, rig.reactor())?;
    assert!(poll_once(&mut forgotten).is_pending());
    rig.settle()?;
    assert!(poll_once(&mut forgotten).is_pending());
    std::mem::forget(forgotten);
    stream.put(&rig.cells, 0, 7)?;
    let later = T::token(&stream, rig.reactor())?;
    gate.open();
    block_on(later)?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Polls until the token stops asking for that, and gives the count of its wake-ups from then on.
fn put_to_sleep(token: &mut Token) -> Arc<Wakes> {
    let wakes = Arc::<Wakes>::default();
    let waker = Waker::from(wakes.clone());
    loop {
        assert!(Pin::new(&mut *token).poll(&mut Context::from_waker(&waker)).is_pending());
        if wakes.0.swap(0, SeqCst) == 0 {
            return wakes;
        }
    }
}

fn t4_a_pending_future_is_woken_through_its_latest_waker<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    let gate = rig.hold(&stream)?;
    let mut token = T::token(&stream, rig.reactor())?;
    let (stale, latest) = (put_to_sleep(&mut token), put_to_sleep(&mut token));
    gate.open();
    poll_until(|| Ok(latest.0.load(SeqCst) > 0))?;
    assert!(poll_once(&mut token).is_ready());
    assert_eq!(stale.0.load(SeqCst), 0);
    Ok(())
}

fn t4_a_host_task_with_a_stream_child_needs_no_worker<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let (stream, (release, released)) = (rig.stream::<S>("child")?, std::sync::mpsc::channel());
    let gate = rig.hold(&stream)?;
    let mut token =
        Token::spawn(move || released.recv().map_err(Error::other))?.with_child(T::token(&stream, rig.reactor())?);
    let wakes = put_to_sleep(&mut token);
    release.send(()).unwrap();
    // Only polls can finish the child, so the task's end must ask for them.
    poll_until(|| Ok(wakes.0.load(SeqCst) > 0))?;
    gate.open();
    Ok(block_on(token)?)
}

fn t4_many_tasks_await_on_several_threads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let pool = rig.queue_pool(3, "pool")?;
    let runtime = runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let request = |value: u32| {
        let pool = pool.clone();
        runtime.spawn(async move {
            let queue = pool.acquire_async().await?;
            let download = queue.download(&queue.upload(&[value])?)?;
            download.await
        })
    };
    for (task, value) in (0..100).map(request).collect::<Vec<_>>().into_iter().zip(0..) {
        assert_eq!(runtime.block_on(task).unwrap()?, [value]);
    }
    Ok(())
}
