// Conveniences only: every page works without them.
"use strict";
{
    const REFRESH_MS = 1500;
    const boxes = () => [...document.querySelectorAll("#wf-selection [data-count]")];

    // Says what the inbox's buttons will act on.
    document.addEventListener("change", ({ target }) => {
        if (!target.closest("#wf-selection")) return;
        if (target.id === "wf-tick-all") {
            for (const box of boxes()) box.checked = target.checked;
        }
        showAim();
    });
    window.addEventListener("pageshow", showAim);

    function showAim() {
        const aim = document.getElementById("wf-aim");
        if (!aim) return;
        const ticked = boxes().filter((box) => box.checked);
        const count = ticked.reduce((sum, box) => sum + Number(box.dataset.count), 0);
        aim.dataset.all ??= aim.textContent;
        const selected = aim.dataset.ticked.replace("%s", count.toLocaleString());
        aim.textContent = count ? selected : aim.dataset.all;
    }

    // A retry from the top of a record's page would go without the edits below it.
    document.addEventListener("input", ({ target }) => {
        const note = document.getElementById("wf-unsaved");
        if (!note || target.form !== note.closest("form") || target.name === "_reason") return;
        note.hidden = false;
        for (const button of document.querySelectorAll("button[form=wf-deed]")) {
            button.disabled = true;
        }
    });

    // Enter here means "Save and retry", though the form's first button is "Save".
    document.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" || event.target.name !== "_reason") return;
        event.preventDefault();
        event.target.form.requestSubmit(event.target.form.elements._retry);
    });

    // While a bulk action runs, the page follows it, but never under the operator's hands.
    async function refresh() {
        const live = document.querySelector("#wf-live[data-refresh]");
        if (!live) return;
        try {
            if (!document.hidden && !isInUse(live)) await replace(live);
        } catch {
            // The server is away for now.
        }
        setTimeout(refresh, REFRESH_MS);
    }

    function isInUse(live) {
        const focused = document.activeElement;
        const wouldLoseFocus = live.contains(focused) && (!focused.id || focused.type === "search");
        return wouldLoseFocus || live.querySelector("input:checked, .wf-traceback[open], :active");
    }

    async function replace(live) {
        const response = await fetch(location.href);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        const fresh = page.getElementById("wf-live");
        if (!fresh || isInUse(live)) return;
        const focused = live.contains(document.activeElement) && document.activeElement.id;
        live.replaceWith(fresh);
        if (focused) document.getElementById(focused)?.focus();
        const count = "#workflows-failure a";
        document.querySelector(count)?.replaceChildren(page.querySelector(count).textContent);
    }

    setTimeout(refresh, REFRESH_MS);
}
